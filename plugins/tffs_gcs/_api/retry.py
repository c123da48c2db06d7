"""The one retry loop."""

from __future__ import annotations

import dataclasses
import logging
import random
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from tffs import Clock
from tffs.errors import AbortedError, CancelledError, OpError, UnavailableError, UnknownError
from tffs_gcs._api.counters import Counters
from tffs_gcs._settings import Settings

T = TypeVar("T")

log = logging.getLogger("tffs.gcs")

# Unseeded, so that forked workers and programs that seed `random` do not retry in step.
_jitter = random.SystemRandom()
_GIVE_UP_SECONDS = 600
_CONFLICT_RETRIES = 200
_MAX_CONFLICT_DELAY = 0.5


class Transient(Exception):
    """An attempt failed in a way that another might not."""

    def __init__(
        self,
        cause: str,
        *,
        final: type[OpError] = UnavailableError,
        may_have_acted: bool = False,
        reply_lost: bool = False,
        retries: int | None = None,
    ) -> None:
        """`final` is raised if retries run out; `retries` replaces the usual number of them."""
        super().__init__(cause)
        self.final = final
        self.may_have_acted = may_have_acted or reply_lost
        self.reply_lost = reply_lost
        self.retries = retries


class Conflict(Transient):
    """Another writer got there first. Someone is making progress, so it has its own limit."""

    def __init__(self) -> None:
        cause = "other writers kept changing it"
        super().__init__(cause, final=AbortedError, retries=_CONFLICT_RETRIES)


@dataclasses.dataclass(slots=True)
class Doubt:
    """What the failed attempts so far may have done on the server."""

    may_have_acted: bool = False
    """Any server error or lost reply. Enough to rule out an unguarded second try."""
    reply_lost: bool = False
    """The server did not even say that it failed. Enough to call an outcome UNKNOWN."""

    def add(self, other: Doubt | Transient) -> None:
        self.may_have_acted |= other.may_have_acted
        self.reply_lost |= other.reply_lost


class Retrier:
    def __init__(self, settings: Settings, clock: Clock, counters: Counters) -> None:
        self._settings = settings
        self._clock = clock
        self._counters = counters

    def run(
        self,
        path: str,
        attempt: Callable[[Doubt], T],
        *,
        changes: bool = False,
        at_most: int | None = None,
    ) -> T:
        """Call `attempt` until it does not raise `Transient`, backing off on the clock.

        `changes` says that it changes what users see, so that a lost reply leaves the outcome
        unknown. `at_most` lowers the number of retries.
        """
        doubt = Doubt()
        failures: Counter[int | None] | None = None
        started = self._clock.monotonic()
        while True:
            try:
                return attempt(doubt)
            except OpError as error:  # Such as a login that ended between two attempts.
                if changes and doubt.reply_lost and not isinstance(error, CancelledError):
                    raise unknown_outcome(path, error) from None
                raise
            except Transient as failure:
                doubt.add(failure)
                failures = failures or Counter()
                failures[failure.retries] += 1
                count, spent = failures[failure.retries], self._clock.monotonic() - started
                if count > self._limit(failure, at_most) or spent > _GIVE_UP_SECONDS:
                    cause = (
                        f"{failure} (gave up after {failures.total()} attempts in {spent:.1f} s)"
                    )
                    if changes and doubt.reply_lost:
                        raise unknown_outcome(path, cause) from None
                    raise failure.final(f"{path}; {cause}") from None
                delay = self._delay(failure, count)
                log.info("retry %d for %r in %.2f s: %s", count, path, delay, failure)
            self._counters.add("retries")
            self._clock.sleep(delay)

    def _limit(self, failure: Transient, at_most: int | None) -> int:
        if failure.retries is not None:
            return failure.retries
        usual = self._settings.max_retries
        return usual if at_most is None else min(usual, at_most)

    def _delay(self, failure: Transient, count: int) -> float:
        growth = 2.0 ** min(count - 1, 64)
        if isinstance(failure, Conflict):
            return _jitter.uniform(0, min(0.01 * growth, _MAX_CONFLICT_DELAY))
        ceiling = min(self._settings.initial_retry_delay * growth, self._settings.max_retry_delay)
        return _jitter.uniform(ceiling / 2, ceiling)


def unknown_outcome(path: str, cause: object) -> UnknownError:
    return UnknownError(
        f"{path}; it is unknown whether the change took effect, so look before you repeat it: "
        f"{str(cause).removeprefix(f'{path}; ')}"
    )
