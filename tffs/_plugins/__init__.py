"""The plugin interface, and the registry that finds plugins."""
