"""Tells whether two files have the same contents, reading as little as it can."""

from __future__ import annotations

import base64
from contextlib import closing
from itertools import zip_longest

from tffs._cli._places import Place
from tffs._cli._targets import Step
from tffs._ops.transfer import Progress, read_chunks
from tffs._plugins.handles import FileStat


def differs_by_listing(source: FileStat, target: FileStat) -> bool | None:
    """None if only the contents can tell."""
    # The size and checksum of a gzip-encoded object are those of its stored bytes.
    if _is_gzip(source) != _is_gzip(target):
        return None
    if source.length != target.length:
        return True
    checksums = _listed_crc32c(source), _listed_crc32c(target)
    return None if None in checksums else checksums[0] != checksums[1]


def differs_by_contents(step: Step, target: FileStat, report: Progress) -> bool:
    for stat, other in ((step.stat, step.target), (target, step.source)):
        if not _is_gzip(stat) and (checksum := _listed_crc32c(stat)) is not None:
            return checksum != _crc32c(other, report)
    with (
        closing(step.source.fs.open_read(step.source.path)) as one,
        closing(step.target.fs.open_read(step.target.path)) as two,
    ):
        return any(a != b for a, b in zip_longest(read_chunks(one, report), read_chunks(two)))


def _is_gzip(stat: FileStat) -> bool:
    return str((stat.details or {}).get("contentEncoding")).strip().lower() == "gzip"


def _listed_crc32c(stat: FileStat) -> object:
    return (stat.details or {}).get("crc32c") or None


def _crc32c(place: Place, report: Progress) -> str:
    """As GCS writes it."""
    import google_crc32c  # A local command needs nothing of Google's.

    checksum = 0
    with closing(place.fs.open_read(place.path)) as reader:
        for chunk in read_chunks(reader, report):
            checksum = google_crc32c.extend(checksum, chunk)
    return base64.b64encode(checksum.to_bytes(4, "big")).decode()
