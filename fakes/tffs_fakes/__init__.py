"""Fakes for testing code that uses tffs: a clock and a GCS server.

Names load on first use, because pytest imports this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tffs_fakes._clock import NowSecondsEnv
    from tffs_fakes.gcs import (
        FakeGcsProcess,
        FakeGcsServer,
        Fault,
        NetworkModel,
        Quirks,
    )

__all__ = ["FakeGcsProcess", "FakeGcsServer", "Fault", "NetworkModel", "NowSecondsEnv", "Quirks"]

_MODULE_OF = {
    "FakeGcsProcess": "tffs_fakes.gcs",
    "FakeGcsServer": "tffs_fakes.gcs",
    "Fault": "tffs_fakes.gcs",
    "NetworkModel": "tffs_fakes.gcs",
    "NowSecondsEnv": "tffs_fakes._clock",
    "Quirks": "tffs_fakes.gcs",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
