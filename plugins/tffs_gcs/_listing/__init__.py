"""Listings, directories, folders and globs."""
