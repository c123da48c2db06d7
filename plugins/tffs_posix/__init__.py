"""The plugin for local paths and `file://`."""

from tffs_posix._filesystem import PosixFileSystem

__all__ = ["PosixFileSystem"]
