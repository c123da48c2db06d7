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
from .clients import CLIENTS, TUNED_PEERS
from .runner import Json, race
from .workloads import FURTHER, MAIN, WORKLOADS

_GROUPS = {"main": MAIN, "further": FURTHER}


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for option, choices, default, text in (
        ("--workloads", [*_GROUPS, *WORKLOADS], [*_GROUPS], "main is the ten, further the rest"),
        ("--clients", [*CLIENTS, *TUNED_PEERS], [*CLIENTS, *TUNED_PEERS], "who races"),
    ):
        text = f"{text} (default: all): {', '.join(choices)}"
        add(option, nargs="+", choices=choices, default=default, metavar="NAME", help=text)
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
    add("--chart", type=Path, metavar="FILE", help="draw the ten workloads as an SVG")
    add("--load", type=Path, metavar="FILE", help="report from a saved --json; run nothing")
    options = parser.parse_args(argv)
    if options.repeats < 1 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be positive")
    if options.once_if_slower is not None and not options.once_if_slower >= 1:
        parser.error("--once-if-slower must be 1 or more")
    if options.load and not options.load.is_file():
        parser.error(f"there is no file {options.load}")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no directory {path.parent}")
    return options


def _plan(options: argparse.Namespace) -> dict[str, list[str]]:
    """The contenders of each workload. A baseline that was not asked for gets tffs alone."""
    asked = {name for word in options.workloads for name in _GROUPS.get(word, [word])}
    baselines = {WORKLOADS[name].baseline for name in asked}
    plan = {
        name: [
            contender
            for contender in (workload.contenders if name in asked else ["tffs"])
            if contender in options.clients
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
        results = json.loads(options.load.read_text())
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
    if options.chart:
        chart.draw(results, options.chart)
    races = results["workloads"].values()
    return int(any("failed" in entry for each in races for entry in each["contenders"].values()))


if __name__ == "__main__":
    sys.exit(main())
