"""The `tffs` command. See docs/command.md."""

from tffs._cli._process import main

__all__ = ["main"]
