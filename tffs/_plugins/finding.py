"""What `FileSystem.diagnose` reports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The outcome of one check of a store. It holds no secret, since users pass it on."""

    check: str
    """A short name that stays the same from run to run."""
    verdict: Literal["info", "holds", "differs", "broken", "untried"]
    """Whether what the plugin relies on is so. "differs" says that it is not, but does no harm."""
    detail: str
    remedy: str = ""
    values: Mapping[str, object] | None = None
    """What was seen or measured, for scripts. JSON must be able to hold it."""
