"""Opens objects, and hands them to the read engine."""
