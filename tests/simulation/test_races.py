"""Real threads, each with a client of its own, race for one name while replies get lost."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gcs_operations import DST, K
from support.gcs_site import KIB, NOISE, Site, outcome_of, use_parts_of, write

from tffs import errors
from tffs_fakes import Fault

RACERS = 6


@pytest.fixture(params=[False, True], ids=["calm", "lost replies"])
def site(request):
    with Site() as site:
        site.loses_replies = request.param
        yield site
        assert site.leftovers() == []


def race(site, action, kinds):
    """The outcome of `action(fs, number)` for each racer. Each loses replies of these kinds."""
    clients, start = [site.client() for _ in range(RACERS)], threading.Barrier(RACERS)
    for login in site.logins if site.loses_replies else ():
        for kind in kinds:
            site.server.inject(Fault.lost_reply(), kind=kind, when=login.sent, times=2)

    def run(number):
        start.wait()
        return outcome_of(lambda: action(clients[number], number))

    with ThreadPoolExecutor(RACERS) as pool:
        return list(pool.map(run, range(RACERS)))


def test_appends_land_once_each_and_in_order(site):
    def lines_of(number):
        return [f"{number} {count}\n".encode() for count in range(7)]

    def append_all(fs, number):
        for line in lines_of(number):
            write(fs, K, line, "append")

    assert race(site, append_all, ["insert", "compose"]) == [None] * RACERS
    lines = site.files()["k"].splitlines(keepends=True)
    by_racer = sorted(lines, key=lambda line: line.split()[0])
    assert by_racer == [line for number in range(RACERS) for line in lines_of(number)]


@pytest.mark.parametrize("size", [10, 300 * KIB], ids=["small", "resumable"])
def test_one_exclusive_create_wins(site, size, monkeypatch):
    use_parts_of(monkeypatch, 256 * KIB)
    # They all write the same, so that contents cannot tell who won.
    create = lambda fs, _: write(fs, K, NOISE[:size], "create")  # noqa: E731
    outcomes = race(site, create, ["insert", "resumable_chunk"])
    assert outcomes.count(None) == 1
    assert {type(outcome) for outcome in outcomes if outcome} == {errors.AlreadyExistsError}
    assert site.files() == {"k": NOISE[:size]}


@pytest.mark.parametrize("has_move", [True, False])
def test_one_move_onto_a_free_name_wins(site, has_move):
    site.server.create_bucket("b", move=has_move)
    files = {str(number): b"%d" % number for number in range(RACERS)}
    site.put(files)
    move = lambda fs, number: fs.rename_file(f"gs://b/{number}", DST, overwrite=False)  # noqa: E731
    outcomes = race(site, move, ["move", "rewrite"])
    assert outcomes.count(None) == 1
    files["dst"] = files.pop(str(outcomes.index(None)))
    assert site.files() == files
