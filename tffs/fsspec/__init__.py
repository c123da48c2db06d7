"""tffs under fsspec: `register("gs")` makes fsspec use tffs in place of gcsfs."""

from tffs.fsspec._adapter import TffsFileSystem
from tffs.fsspec._gcs import GsFileSystem, TfgsFileSystem
from tffs.fsspec._registration import register

__all__ = ["GsFileSystem", "TffsFileSystem", "TfgsFileSystem", "register"]
