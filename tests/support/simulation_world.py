"""The simulation's bucket: it runs one step at a time, and records all that the step did to it."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from support.gcs_site import outcome_of

from tffs_fakes import Fault

DOUBTFUL = ("reset", "lost_reply", "cut_body", "html", "status", "batch_call")


class Change(NamedTuple):
    """`old` or `new` is None where there is no object."""

    name: str
    old: bytes | None
    new: bytes | None


class Mishap(NamedTuple):
    fault: Fault
    kind: str | None
    skip: int
    lasts: bool


class Rival(NamedTuple):
    """Acts just before or after the step's request number `at`; if None, the first to fail."""

    at: int
    after: bool
    act: object


@dataclass
class Trace:
    """What happened during one step."""

    states: list
    """Each state that the bucket was in, as a dict of names and contents."""
    changes: list = field(default_factory=list)
    """Those that the step's own requests made."""
    contested: set = field(default_factory=set)
    """The names that rivals wrote or deleted."""
    mishaps: list = field(default_factory=list)
    """Those that fired."""
    outcome: object = None

    def values(self, name):
        return [state.get(name) for state in self.states]

    def met(self, *actions):
        return any(mishap.fault.action in actions for mishap in self.mishaps)

    @property
    def in_doubt(self):
        """Whether the client had cause to wonder if a request took effect."""
        return self.met(*DOUBTFUL)

    @property
    def outage(self):
        return any(mishap.lasts for mishap in self.mishaps)


class World:
    def __init__(self, site):
        self.site = site
        self.state = {}
        self.step = 0
        # For each name, the values that it no longer has: (value, step and time of its end).
        self.past = defaultdict(list)
        # The last step that may have given a name a new generation, if only of the same bytes.
        self.touched = defaultdict(int)

    def recent_values(self, name, seconds, since_step):
        """The values that a name lost within `seconds`, and after a step."""
        oldest = self.site.clock.monotonic() - seconds
        return [v for v, step, time in self.past[name] if step > since_step and time >= oldest]

    def run(self, login, action, mishaps=(), rivals=()):
        """Do `action` as the client with this login, under these faults and against rivals."""
        self.step += 1
        server, referee = self.site.server, _Referee(self, rivals)
        server.inject(Fault.call(referee.before), when=login.sent, times=None)
        server.inject(Fault.call(referee.after, after=True), when=login.sent, times=None)
        injections = [
            server.inject(fault, kind=kind, when=login.sent, skip=skip, times=None if lasts else 1)
            for fault, kind, skip, lasts in mishaps
        ]
        referee.injections, trace = injections, referee.trace
        try:
            trace.outcome = outcome_of(action)
        finally:
            server.clear_faults()
            referee.finish()
        trace.mishaps = [m for m, each in zip(mishaps, injections, strict=True) if each.fired]
        return trace

    def observe(self):
        """The changes since the last look."""
        old, new, now = self.state, self.site.files(), self.site.clock.monotonic()
        if new == old:
            return []
        names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        for name in names:
            self.past[name].append((old.get(name), self.step, now))
            self.touched[name] = self.step
        self.state = new
        return [Change(name, old.get(name), new.get(name)) for name in names]


class _Referee:
    """Lets a step's requests act one at a time, so that each change has one author."""

    def __init__(self, world, rivals):
        self.trace = Trace([world.state])
        self.injections = []
        self._world = world
        self._rivals = list(rivals)
        self._turn = threading.Lock()
        self._requests = 0
        self._crash = None

    def before(self):
        self._turn.acquire()
        self._let_rivals_act(after=False)

    def after(self):
        self.trace.changes += self._observe()
        self._let_rivals_act(after=True)
        self._requests += 1
        self._turn.release()

    def finish(self):
        with self._turn:  # Read-ahead may outlive its step. No rival does.
            self._rivals = []
            self._observe = list
        if self._crash is not None:
            raise self._crash

    def _observe(self):
        changes = self._world.observe()
        if changes:
            self.trace.states.append(self._world.state)
        return changes

    def _let_rivals_act(self, after):
        has_failed = any(injection.fired for injection in self.injections)
        for rival in self._rivals.copy():
            is_due = has_failed if rival.at is None else rival.at == self._requests
            if is_due and rival.after == after:
                self._rivals.remove(rival)
                try:
                    self.trace.contested.update(rival.act())
                except (AssertionError, OSError) as error:  # On the server's thread.
                    self._crash = error
                self._observe()
