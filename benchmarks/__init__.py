"""Races tffs against other GCS clients on the fake server: `python -m benchmarks --help`."""
