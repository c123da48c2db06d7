"""The read engine: read-ahead and caching for any `RangeSource`."""
