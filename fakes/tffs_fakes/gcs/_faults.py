"""Faults, and the rules that choose which request meets which."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from ._messages import Reply, Request, RequestRecord
from ._routes import KINDS

# Whether these make sense depends on the reply, so they are chosen once there is one.
_ON_REPLY = ("cut_body", "flip_reply_bit")


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong with one request. Make one with a class method."""

    action: str
    code: int = 0
    seconds: float | None = None
    fraction: float = 0
    index: int = 0
    function: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.fraction < 1:
            raise ValueError(f"fraction must be at least 0 and below 1, not {self.fraction!r}")

    @classmethod
    def status(cls, code: int) -> "Fault":
        """Answer with an error in GCS's format, without acting."""
        return cls("status", code=code)

    @classmethod
    def html(cls, code: int = 502) -> "Fault":
        """Answer with a proxy's HTML error page, without acting."""
        return cls("html", code=code)

    @classmethod
    def reset(cls) -> "Fault":
        """Reset the connection, without acting."""
        return cls("reset")

    @classmethod
    def stall(cls, seconds: float | None = None) -> "Fault":
        """Stay silent, then act, even if the client has left. With None, never act."""
        return cls("stall", seconds=seconds)

    @classmethod
    def lost_reply(cls) -> "Fault":
        """Act, then reset the connection."""
        return cls("lost_reply")

    @classmethod
    def cut_body(cls, fraction: float = 0.5) -> "Fault":
        """Act, then close the connection after this fraction of the reply's body."""
        return cls("cut_body", fraction=fraction)

    @classmethod
    def flip_reply_bit(cls) -> "Fault":
        """Flip one bit of the object data being downloaded."""
        return cls("flip_reply_bit")

    @classmethod
    def flip_request_bit(cls) -> "Fault":
        """Flip one bit of the object data being uploaded."""
        return cls("flip_request_bit")

    @classmethod
    def partial_chunk(cls, fraction: float = 0.5) -> "Fault":
        """Keep this fraction of a resumable chunk, rounded down to 256 KiB, and answer 308."""
        return cls("partial_chunk", fraction=fraction)

    @classmethod
    def empty_page(cls) -> "Fault":
        """Answer a listing with no names and a token."""
        return cls("empty_page")

    @classmethod
    def batch_call(cls, status: int = 503, index: int = 0) -> "Fault":
        """Fail one call of a batch, and serve the others."""
        return cls("batch_call", code=status, index=index)

    @classmethod
    def expire_token(cls) -> "Fault":
        """Revoke the request's token: this and later requests with it get 401."""
        return cls("expire_token")

    @classmethod
    def call(cls, fn: Callable[[], object], after: bool = False) -> "Fault":
        """Run `fn()` just before the server acts or, with `after`, before it replies."""
        return cls("call_after" if after else "call_before", function=fn)


NO_FAULT = Fault("none")


class Injection:
    """A fault waiting for its requests. `fired` counts those that it has met."""

    def __init__(
        self,
        fault: Fault,
        kind: str | None,
        name: str | None,
        when: Callable[[RequestRecord], object] | None,
        skip: int,
        times: int | None,
    ) -> None:
        if not isinstance(fault, Fault):
            raise TypeError(f"expected a Fault, such as Fault.status(503), not {fault!r}")
        if kind is not None and kind not in KINDS:
            raise ValueError(f"unknown kind {kind!r}: choose from {', '.join(sorted(KINDS))}")
        self.fault = fault
        self.fired = 0
        self._kind, self._name, self._when = kind, name, when
        self._skip, self._times = skip, times

    def remove(self) -> None:
        self._times = 0

    def _is_spent(self) -> bool:
        return self._times is not None and self.fired >= self._times

    def _is_due(self, request: Request, reply: Reply | None, in_batch: bool) -> bool:
        """Whether the request matches and is past those to skip, among which it counts."""
        record, fault = request.record, self.fault
        if in_batch and not (self._kind and (fault.action == "status" or fault.function)):
            return False
        if self._kind not in (None, record.kind) or self._name not in (None, record.name):
            return False
        if not _makes_sense(fault, request, reply) or (self._when and not self._when(record)):
            return False
        self._skip -= 1
        return self._skip < 0


@dataclass
class Drawn:
    """What one request meets: callbacks around the server's work, and one fault at most."""

    before: list[Callable[[], object]] = field(default_factory=list)
    after: list[Callable[[], object]] = field(default_factory=list)
    fault: Fault = NO_FAULT


class FaultPlan:
    """Thread-safe. Of the faults due for one request, the first injected fires."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._injections: list[Injection] = []

    def add(self, injection: Injection) -> None:
        with self._lock:
            self._injections = [*self._injections, injection]

    def clear(self) -> None:
        with self._lock:
            self._injections = []

    def is_empty(self) -> bool:
        return not self._injections

    def draw(self, request: Request, *, in_batch: bool = False) -> Drawn:
        drawn = Drawn()
        self._draw(drawn, request, None, in_batch)
        return drawn

    def draw_for_reply(self, drawn: Drawn, request: Request, reply: Reply) -> None:
        self._draw(drawn, request, reply, in_batch=False)

    def _draw(self, drawn: Drawn, request: Request, reply: Reply | None, in_batch: bool) -> None:
        if not self._injections:
            return
        with self._lock:
            self._injections = [each for each in self._injections if not each._is_spent()]
            for injection in self._injections:
                fault = injection.fault
                if not injection._is_due(request, reply, in_batch):
                    continue
                if fault.function:
                    calls = drawn.after if fault.action == "call_after" else drawn.before
                    calls.append(fault.function)
                elif drawn.fault is NO_FAULT:
                    drawn.fault = fault
                else:
                    continue
                injection.fired += 1


def _makes_sense(fault: Fault, request: Request, reply: Reply | None) -> bool:
    action, record = fault.action, request.record
    if reply is not None:
        has_body = reply.size > 0 and record.method != "HEAD"
        return action in _ON_REPLY and has_body and (reply.media or action == "cut_body")
    if action in ("flip_request_bit", "partial_chunk"):
        has_data = any(map(len, request.payload))
        return has_data and (action == "flip_request_bit" or record.kind == "resumable_chunk")
    if action == "empty_page":
        return record.kind == "list"
    if action == "batch_call":
        return fault.index < len(request.calls)
    if action == "expire_token":
        return request.token is not None
    return action not in _ON_REPLY
