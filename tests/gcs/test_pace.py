"""How many parts of a copied file travel at once."""

import pytest

from tffs_gcs._write.pace import Pace

PART = 8 << 20


def rounds(pace, connection_rate, total_rate):
    """The number of parts in each of twelve rounds."""
    counts = []
    for _ in range(12):
        counts.append(at_once := pace.parts)
        for _ in range(at_once):
            pace.note_part(PART / min(connection_rate, total_rate / at_once))
    return counts


@pytest.mark.parametrize("total_rate", [1e6, 10e6, 30e6])
def test_a_full_link_carries_few(total_rate):
    counts = rounds(Pace(), 100e6, total_rate)
    assert max(counts) <= 8 and max(counts[2:]) <= 4 and min(counts) >= 2


def test_a_fast_link_is_filled_by_the_second_round():
    assert rounds(Pace(), 100e6, 1e9) == [4] + [16] * 11


def test_slow_connections_on_a_fast_link_are_many():
    assert rounds(Pace(), 1e6, 1e9) == [4, 8] + [16] * 10
