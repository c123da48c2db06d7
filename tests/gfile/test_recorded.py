"""Replays TensorFlow's recorded answers. Run with `-s` to see the counts."""

from collections import Counter

import pytest
from gfile import grid
from gfile.deviations import TABLES, Case
from gfile.stores import GcsStore, RamStore

from tffs import gfile

RECORDED = grid.load_answers()


def cases_of(scheme):
    return [
        Case(call, kind, RECORDED, TABLES[scheme])
        for call, kind in grid.cases()
        if scheme == "local" or not grid.is_local_only(kind)
    ]


def test_the_recording_is_of_this_grid():
    assert RECORDED.keys() == set(grid.cases())


def test_every_declared_deviation_occurs():
    used = {case.expected()[1] for scheme in TABLES for case in cases_of(scheme)}
    declared = {reason for tables in TABLES.values() for table in tables for reason in table}
    assert declared == used - {None}


@pytest.mark.parametrize("scheme", TABLES)
def test_answers_are_tensorflows_or_declared(scheme, env, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if scheme == "gs":
        store = GcsStore(env, request.getfixturevalue("server"))
    else:
        store = RamStore(env) if scheme == "ram" else grid.LocalStore(tmp_path)

    wrong, reasons = [], Counter()
    for case in cases_of(scheme):
        expected, reason = case.expected()
        reasons[reason or "the same as TensorFlow"] += 1
        answer = grid.answer(gfile, store, case.call, case.kind)
        if answer != expected:
            wrong.append(f"{case.call} on {case.kind}: expected {expected}, got {answer}")

    print(f"\n{scheme}: {reasons.total()} cases")
    for reason, count in reasons.most_common():
        print(f"{count:6} {reason}")
    assert not wrong, "\n".join(wrong)
