"""Chooses how many parts of a file travel at once."""

from __future__ import annotations

import math

_FIRST, _FEWEST, _MOST = 4, 2, 16
# A part this quick shows a link that is far from full.
_BRISK_SECONDS = 0.25
# Parts may slow one another down for as long as each still arrives within this time.
_PROMPT_SECONDS = 1.0
# A part that takes this many times as long as the quickest is competing with the others.
_CROWDED = 1.4


class Pace:
    """On a full link, parts that start together also end together, late. Until then there is
    no progress to show, and nothing that an interrupted copy could keep.
    """

    def __init__(self) -> None:
        self.parts = _FIRST
        self._quickest = math.inf

    def note_part(self, seconds: float) -> None:
        self._quickest = min(self._quickest, seconds)
        if seconds < _BRISK_SECONDS:
            self.parts = _MOST
        elif seconds < max(_PROMPT_SECONDS, _CROWDED * self._quickest):
            self.parts = min(self.parts + 1, _MOST)
        else:
            self.parts = max(self.parts - 1, _FEWEST)
