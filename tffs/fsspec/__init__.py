"""tffs under fsspec: `register("gs")` makes fsspec use tffs in place of gcsfs."""

from typing import TYPE_CHECKING

from tffs.fsspec._adapter import TffsFileSystem
from tffs.fsspec._registration import register

if TYPE_CHECKING:
    GsFileSystem = TfgsFileSystem = TffsFileSystem
else:
    from tffs.fsspec._gcs import __getattr__  # noqa: F401

__all__ = ["GsFileSystem", "TffsFileSystem", "TfgsFileSystem", "register"]
