"""The `tffs` command. See docs/command.md."""

__all__ = ["main"]


def main() -> int:
    try:
        from tffs._cli import _process
    except KeyboardInterrupt:  # Most of a short command's time goes on this import.
        return 130
    return _process.main()
