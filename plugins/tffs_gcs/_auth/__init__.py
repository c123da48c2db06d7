"""Finds credentials, and keeps their token fresh."""
