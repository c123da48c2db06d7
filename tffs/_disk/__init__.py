"""The disk tier: one cache for all of a user's processes on a machine. See docs/cache.md."""
