"""The plugin that serves a scheme with any fsspec filesystem."""

from tffs_fsspec._filesystem import FsspecFileSystem

__all__ = ["FsspecFileSystem"]
