"""Uploads and appends."""
