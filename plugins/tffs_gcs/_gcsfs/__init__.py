"""The drop-in for gcsfs, which users import from `tffs.fsspec`."""

from tffs_gcs._gcsfs.filesystem import GsFileSystem, TfgsFileSystem

__all__ = ["GsFileSystem", "TfgsFileSystem"]
