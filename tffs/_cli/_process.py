"""How the command starts and ends: signals, exit codes and the errors that nothing else took."""

from __future__ import annotations

import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import click

from tffs._base.os_errors import from_os_error
from tffs._base.threads import together
from tffs._cli._commands import tffs
from tffs._cli.console import Console

_KILLED_BY = 128  # Plus the signal's number, as shells report it.
# What to do in place of the options of rsync, gsutil and gcloud that people try first.
_FOREIGN_OPTIONS: dict[tuple[str | None, str], str] = {
    ("sync", "-a"): "leave it out: sync takes whole trees, and keeps no times, owners or links",
    ("sync", "-c"): "leave it out: sync always compares checksums",
    ("sync", "-d"): "write --delete",
    ("sync", "-x"): "write --exclude, with a gitignore pattern",
    ("ls", "-L"): "use 'tffs stat'",
}


def main() -> int:
    """Run as a program of its own."""
    _prepare_streams()
    # Unwinding discards unfinished uploads and downloads, but for those that can be resumed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED_BY + number))
    if not sys.flags.dev_mode:
        sys.excepthook = _report_bug
    status = run(sys.argv[1:])
    if status:
        _drop_unwritten_output()
    if status == _KILLED_BY + signal.SIGINT:
        # A shell stops the loop or script around a command only if the signal itself ended it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit code."""
    console = Console()
    try:
        # click's own `main` would print on Ctrl-C, and exit with 1 for it and for a closed pipe.
        with (
            closing(console),
            _showing_warnings(console),
            together(),
            suppress(click.exceptions.Exit),
            tffs.make_context("tffs", list(arguments), obj=console) as context,
        ):
            tffs.invoke(context)
        sys.stdout.flush()
    except click.UsageError as error:
        console.warn(_usage_message(error))
        return 2
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except BrokenPipeError:
        return _KILLED_BY + signal.SIGPIPE
    except OSError as error:  # A plugin's errors name their own path, and keep it.
        console.fail(from_os_error(error, "standard output"))
    return 1 if console.failures else 0


def _usage_message(error: click.UsageError) -> str:
    message = error.format_message().rstrip(".")
    if error.ctx is None:
        return f"{message}; see 'tffs --help'"
    if isinstance(error, click.NoSuchOption):
        hint = _FOREIGN_OPTIONS.get((error.ctx.command.name, error.option_name))
        message = f"{error.message.rstrip('.')}; {hint}" if hint else message
    return f"{message}; see '{error.ctx.command_path} --help'"


@contextmanager
def _showing_warnings(console: Console) -> Iterator[None]:
    """What the library logs, such as a retry that lasts, goes to standard error."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            console.warn(record.getMessage())

    logger, handler = logging.getLogger("tffs"), Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            # It was closed. Data must then fail to pass, so it is opened the wrong way round.
            flags = os.O_RDONLY if name == "stdout" else os.O_WRONLY
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))
        elif mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritten_output() -> None:
    """Python flushes at exit, and would complain of a stream that has failed already."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _report_bug(kind: type[BaseException], error: BaseException, traceback: object) -> None:
    if not isinstance(error, KeyboardInterrupt):
        Console().warn(
            f"{kind.__name__}: {error}; this is a bug in tffs or in a plugin; "
            "set PYTHONDEVMODE=1 to see the traceback"
        )
