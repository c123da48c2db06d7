"""GCS's calls, names and replies, and the one retry loop."""
