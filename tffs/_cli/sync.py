"""`sync`."""

from __future__ import annotations

from typing import Any

import click

from tffs._cli import options
from tffs._cli.console import Console
from tffs._cli.operands import Operands, refuse_streams
from tffs._ops.sync import Sync


@click.command(cls=options.Selecting)
@click.argument("source")
@click.argument("target")
@options.flag("--delete", help="Delete what only TARGET has, unless something failed.")
@options.dry_run_flag("-n")
@options.recursive_flag("Accepted, and not needed.")
@options.transfer_options
@click.pass_obj
def sync(console: Console, /, source: str, target: str, recursive: bool, **settings: Any) -> None:
    """Copy what differs from one directory to another.

    Files are compared by size and checksum, never by time.
    """
    refuse_streams((source, target), "a stream is no directory")
    operands = Operands(console)
    operation = Sync(console, resume=operands.resume_text, **settings)
    operation.sync(operands.locate(source), operands.locate_target(target))
