"""The tests that every filesystem plugin must pass, for pytest. See docs/plugins.md."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("_contents", "_names", "_site", "_table", "_trees"))
)

from tffs_fakes.conformance._site import Capabilities  # noqa: E402
from tffs_fakes.conformance._suite import ConformanceSuite  # noqa: E402

__all__ = ["Capabilities", "ConformanceSuite"]
