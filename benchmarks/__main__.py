"""Race tffs against other GCS clients, on a fake server that models GCS in one region.

Progress goes to standard error and Markdown to standard output. The exit status is 1 if a client
failed or gave a wrong result. It needs the `bench` extra.
"""

import argparse
import json
import math
import os
import platform
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from . import chart, estimate, report
from .clients import CHECKOUT, CLIENTS, TUNED_PEERS
from .clients.tffs import CHECKOUT_VARIABLE
from .runner import Json, race
from .workloads import GROUPS, WORKLOADS


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for option, choices, default, text in (
        ("--workloads", [*GROUPS, *WORKLOADS], [*GROUPS], "single ones or groups"),
        ("--clients", [*CLIENTS, *TUNED_PEERS], [*CLIENTS, *TUNED_PEERS], "who races"),
    ):
        text = f"{text} (default: all): {', '.join(choices)}"
        add(option, nargs="+", choices=choices, default=default, metavar="NAME", help=text)
    add(
        "--skip",
        nargs="+",
        choices=[*GROUPS, *WORKLOADS, *CLIENTS, *TUNED_PEERS, "tuned"],
        default=[],
        metavar="NAME",
        help="leave out these workloads or clients; `tuned` is every tuned peer",
    )
    add(
        "--checkout",
        type=Path,
        metavar="DIRECTORY",
        help=f"also race the tffs that is checked out there, as the client `{CHECKOUT}`",
    )
    add("--repeats", type=int, default=5, help="runs for each median (default: 5)")
    add("--scale", type=float, default=1.0, help="multiplies sizes; the targets are for 1")
    add(
        "--once-if-slower",
        type=float,
        metavar="N",
        help="do not repeat a peer whose first run took more than N times the best peer's",
    )
    add("--estimate", action="store_true", help="only say how long the run would take")
    add("--json", type=Path, metavar="FILE", help="save every run here, after each workload")
    add("--chart", type=Path, metavar="FILE", help="draw the main and busy workloads as an SVG")
    add("--page", type=Path, metavar="FILE", help="renew the marked tables of this Markdown file")
    add(
        "--load",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="report from saved --json files, of which the later ones win; run nothing",
    )
    options = parser.parse_args(argv)
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be positive")
    if options.once_if_slower is not None and not options.once_if_slower >= 1:
        parser.error("--once-if-slower must be 1 or more")
    for path in filter(None, (*options.load, options.page)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if options.checkout and not (options.checkout / "tffs" / "__init__.py").is_file():
        parser.error(f"{options.checkout} is not a checkout of tffs")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no directory {path.parent}")
    return options


def _plan(options: argparse.Namespace) -> dict[str, list[str]]:
    """The contenders of each workload. A baseline that was not asked for gets tffs alone."""
    asked, skipped = (
        {name for word in words for name in {**GROUPS, "tuned": TUNED_PEERS}.get(word, [word])}
        for words in (options.workloads, options.skip)
    )
    asked -= skipped
    baselines = {limit.over for name in asked for limit in WORKLOADS[name].limits}
    other = [CHECKOUT] if options.checkout else []
    plan = {
        name: [
            contender
            for contender in ([*workload.contenders, *other] if name in asked else ["tffs"])
            if contender in options.clients and contender not in skipped
        ]
        for name, workload in WORKLOADS.items()
        if name in asked | baselines
    }
    return {name: contenders for name, contenders in plan.items() if contenders}


def _run(plan: dict[str, list[str]], options: argparse.Namespace) -> Json:
    versions = {"Python": platform.python_version()}
    for name in filter(None, (client.distribution for client in CLIENTS.values())):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    results: Json = {
        "machine": f"{os.cpu_count()} cores ({platform.system()}, {platform.machine()})",
        "versions": versions,
        "scale": options.scale,
        "repeats": options.repeats,
        "workloads": {},
    }
    if options.checkout:
        os.environ[CHECKOUT_VARIABLE] = str(options.checkout.resolve())
    for name, contenders in plan.items():
        results["workloads"][name] = race(
            name, contenders, options.scale, options.repeats, options.once_if_slower
        )
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    return results


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    if options.load:
        results, *later = (json.loads(path.read_text()) for path in options.load)
        for each in later:
            results["workloads"] |= each["workloads"]
    else:
        plan = _plan(options)
        if not plan:
            sys.exit("none of those clients takes part in those workloads")
        minutes = estimate.minutes(plan, options.scale, options.repeats, options.once_if_slower)
        print(f"This takes roughly {minutes:.1f} minutes.", file=sys.stderr)
        if options.estimate:
            return 0
        results = _run(plan, options)
    print(report.markdown(results))
    if options.page:
        report.fill_in(options.page, report.sections(results))
    if options.chart:
        chart.draw(results, options.chart)
    races = results["workloads"].values()
    return int(any("failed" in entry for each in races for entry in each["contenders"].values()))


if __name__ == "__main__":
    sys.exit(main())
