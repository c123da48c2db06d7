"""`sign-url`."""

from __future__ import annotations

import re

import click

from tffs._cli import options
from tffs._cli.console import Console
from tffs._cli.operands import Operands

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_SECONDS = 7 * 86400


def _as_seconds(context: click.Context, option: click.Parameter, text: str) -> int:
    seconds = 0
    if re.fullmatch(r"([0-9]{1,9}[smhd]){1,4}|[0-9]{1,9}", text := text.strip().lower()):
        seconds = sum(int(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(r"(\d+)(\D?)", text))
    if not 0 < seconds <= _MAX_SECONDS:
        raise click.BadParameter(f"{text!r} is no time from 1s to 7d; write it like 90s or 1h30m")
    return seconds


@click.command("sign-url")
@options.some_paths
@click.option(
    "-d",
    "--duration",
    "seconds",
    default="1h",
    metavar="TIME",
    callback=_as_seconds,
    help="How long the URL works, such as 10m or 7d. The default is 1h.",
)
@click.option(
    "-m",
    "--method",
    "--http-verb",
    type=click.Choice(["GET", "HEAD", "PUT", "DELETE"], case_sensitive=False),
    default="GET",
    help="What the URL allows. The default is GET.",
)
@options.json_flag
@click.pass_obj
def sign_url(console: Console, paths: options.Paths, seconds: int, method: str) -> None:
    """Print URLs that give anyone access to files for a time."""
    operands = Operands(console)
    # The file that a PUT makes need not exist, so its name is no pattern.
    files = (
        map(operands.locate, paths) if method == "PUT" else (e[0] for e in operands.expand(paths))
    )
    for fs, path in files:
        with console.going_on():
            url = fs.sign_url(path, seconds, method)
            console.result({"path": path, "url": url}, url)
