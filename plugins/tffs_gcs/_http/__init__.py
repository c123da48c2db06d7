"""Moves HTTP requests and replies. It knows nothing of GCS."""
