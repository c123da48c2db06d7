"""The plugin for `gs://`: Google Cloud Storage."""

from tffs_gcs._filesystem import GcsFileSystem

__all__ = ["GcsFileSystem"]
