"""The command line: every command's options and help."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tffs._cli import _looking, _removing, _streams
from tffs._cli._console import Console
from tffs._cli._copying import Copy, Move
from tffs._cli._places import locate
from tffs._cli._streams import STANDARD_STREAM
from tffs._cli._syncing import Sync

F = TypeVar("F", bound=Callable[..., Any])
Paths = tuple[str, ...]


def _flag(*names: str, help: str) -> Callable[[F], F]:
    return click.option(*names, is_flag=True, help=help)


def _console_flag(*names: str, help: str) -> Callable[[F], F]:
    """A flag that sets the `Console` attribute of its name."""

    def set_attribute(context: click.Context, flag: click.Parameter, value: bool) -> None:
        if value:
            setattr(context.obj, str(flag.name), True)

    return click.option(*names, is_flag=True, expose_value=False, callback=set_attribute, help=help)


def _recursive(help: str) -> Callable[[F], F]:
    return _flag("-r", "-R", "--recursive", help=help)


_json = _console_flag("--json", help="Print one JSON object a line.")
_verbose = _console_flag("-v", "--verbose", help="Print each change.")
_quiet = _console_flag("-q", "--quiet", help="Show no progress bar.")
_human = _flag("-h", "--human-readable", "human", help="Print sizes like 1.5K and 20M.")
_overwrite = click.option(
    "-f/-n",
    "--force/--no-clobber",
    "overwrite",
    default=True,
    help="Replace files that exist (the default), or skip them.",
)
_some_paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
_any_paths = click.argument("paths", nargs=-1, metavar="[PATH]...")
_sources_and_target = click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")


@click.group(invoke_without_command=True, subcommand_metavar="COMMAND [ARGS]...")
@click.help_option("-h", "--help")
@click.version_option(package_name="tffs-storage", message="tffs %(version)s")
@_json
@click.pass_context
def tffs(context: click.Context) -> None:
    """Work with files on local disks, in gs:// buckets and on any other scheme.

    Quote a pattern (*, ?, [a-c], **) to have tffs expand it.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@tffs.command()
@_any_paths
@_flag("-l", "--long", help="Add sizes and times.")
@_human
@_recursive("List everything below.")
@_flag("-d", "--directory", help="List a directory itself, not its contents.")
@_json
@click.pass_obj
def ls(console: Console, /, paths: Paths, **options: bool) -> None:
    """List directories, files and the matches of patterns."""
    _looking.ls(console, paths, **options)


@tffs.command()
@_some_paths
@_json
@click.pass_obj
def stat(console: Console, paths: Paths) -> None:
    """Show all that is known of files and directories."""
    _looking.stat(console, paths)


@tffs.command()
@_any_paths
@_flag("-s", "--summarize", help="Print one line for each PATH.")
@_human
@_flag("-a", "--all", "files", help="Print files too.")
@_flag("-c", "--total", help="End with the sum of all.")
@_json
@click.pass_obj
def du(console: Console, /, paths: Paths, **options: bool) -> None:
    """Add up the bytes in directories."""
    _looking.du(console, paths, **options)


@tffs.command()
@_any_paths
@click.pass_obj
def cat(console: Console, paths: Paths) -> None:
    """Write files to standard output.

    With '-' or no PATH, read standard input.
    """
    _streams.cat(console, paths or [STANDARD_STREAM])


@tffs.command()
@_sources_and_target
@_recursive("Copy directories.")
@_overwrite
@_verbose
@_quiet
@_json
@click.pass_obj
def cp(console: Console, paths: Paths, recursive: bool, overwrite: bool) -> None:
    """Copy files and directories.

    The sources go into TARGET if it is a directory or ends in '/'. '-' is standard input or
    standard output.
    """
    sources, target = _split(paths)
    if target == STANDARD_STREAM:
        _streams.cat(console, sources)
    elif sources == (STANDARD_STREAM,):
        _streams.copy_from_input(console, locate(target), overwrite)
    else:
        _refuse_streams(sources, "standard input must be the only source")
        Copy(console, recursive=recursive, overwrite=overwrite).run(sources, target)


@tffs.command()
@_sources_and_target
@_recursive("Accepted, and not needed.")
@_overwrite
@_verbose
@_quiet
@_json
@click.pass_obj
def mv(console: Console, paths: Paths, recursive: bool, overwrite: bool) -> None:
    """Move files and directories.

    The sources go into TARGET if it is a directory or ends in '/'. Between filesystems, a source
    is deleted only once its copy is complete.
    """
    _refuse_streams(paths, "a stream cannot be moved")
    Move(console, recursive=True, overwrite=overwrite).run(*_split(paths))


@tffs.command()
@click.argument("source")
@click.argument("target")
@_flag("--delete", help="Delete what only TARGET has, unless something failed.")
@_flag("-n", "--dry-run", help="Print the changes, and make none.")
@_recursive("Accepted, and not needed.")
@_verbose
@_quiet
@_json
@click.pass_obj
def sync(
    console: Console, source: str, target: str, delete: bool, dry_run: bool, recursive: bool
) -> None:
    """Copy what differs from one directory to another.

    Files are compared by size and checksum, never by time.
    """
    _refuse_streams((source, target), "a stream is no directory")
    console.verbose |= dry_run
    Sync(console, locate(source), locate(target), delete=delete, dry_run=dry_run).run()


@tffs.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@_recursive("Remove directories with all that is in them. Links are never followed.")
@_flag("-f", "--force", help="Take no notice of what is missing.")
@_verbose
@_json
@click.pass_obj
def rm(console: Console, paths: Paths, recursive: bool, force: bool) -> None:
    """Remove files and directories."""
    if not paths and not force:
        raise click.UsageError("Missing argument 'PATH...'")
    _removing.rm(console, paths, recursive=recursive, force=force)


@tffs.command()
@_some_paths
@_flag("-p", "--parents", help="Make missing parents, and accept a directory that exists.")
@_verbose
@_json
@click.pass_obj
def mkdir(console: Console, paths: Paths, parents: bool) -> None:
    """Make directories."""
    _removing.mkdir(console, paths, parents=parents)


@tffs.command("fake-gcs", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def fake_gcs(arguments: Paths) -> None:
    """Serve a fake GCS on 127.0.0.1, from memory."""
    sys.argv = ["tffs fake-gcs", *arguments]
    runpy.run_module("tffs_fakes.gcs", run_name="__main__")


def _split(paths: Paths) -> tuple[Paths, str]:
    if len(paths) < 2:
        raise click.UsageError("a source and a target are needed")
    return paths[:-1], paths[-1]


def _refuse_streams(paths: Paths, reason: str) -> None:
    if STANDARD_STREAM in paths:
        raise click.UsageError(f"{reason} (write ./- for a file named '-')")
