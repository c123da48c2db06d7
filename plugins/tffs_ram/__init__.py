"""The plugin for `ram://`."""

from tffs_ram._filesystem import RamFileSystem

__all__ = ["RamFileSystem"]
