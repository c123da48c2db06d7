"""Copies, moves and deletes on the server."""
