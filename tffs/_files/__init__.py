"""Python file objects over a plugin's readers and writers."""
