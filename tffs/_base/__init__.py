"""What every layer stands on: statuses, paths, time, threads and fork."""
