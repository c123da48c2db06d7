"""Fails each request of each operation in turn, in each way, once and for good.

An operation takes effect exactly once, or fails honestly: only UNKNOWN may hide an effect.
"""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from support.gcs_operations import OPERATIONS
from support.gcs_site import FORGETFUL, PART, outcome_of, use_parts_of

from tffs import Code
from tffs.errors import OpError
from tffs_fakes import Fault

RETRIES = 2
# Far above what any case needs, and far below what a loop without a bound would reach.
MOST_REQUESTS, MOST_SECONDS = 150, 60
CLEAN_UPS = ("delete", "parts_abort", "resumable_cancel")


class Way(NamedTuple):
    fault: Fault
    codes: tuple
    """The errors that it may cause if it lasts. UNKNOWN needs an operation that changes."""
    acts: bool = False
    """Whether the server acts, and the client does not get the reply."""
    then: Callable | None = None
    """What befalls every later request."""


def answering(status):
    return lambda site: site.server.inject(Fault.status(status), times=None)


def revoking_login(site):
    site.logins[0].is_revoked = True
    site.server.revoke(site.logins[0].token)


BUSY, SILENT = (Code.UNAVAILABLE,), (Code.UNAVAILABLE, Code.UNKNOWN)
WAYS = {
    "429": Way(Fault.status(429), BUSY),
    "503": Way(Fault.status(503), BUSY),
    "HTML 502": Way(Fault.html(502), SILENT),
    "reset": Way(Fault.reset(), SILENT),
    "lost reply": Way(Fault.lost_reply(), SILENT, acts=True),
    "cut body": Way(Fault.cut_body(), SILENT, acts=True),
    "flipped reply bit": Way(Fault.flip_reply_bit(), (Code.DATA_LOSS,)),
    "flipped request bit": Way(Fault.flip_request_bit(), (Code.DATA_LOSS,)),
    "partial 308": Way(Fault.partial_chunk(), BUSY),
    "empty page": Way(Fault.empty_page(), (Code.INTERNAL,)),
    "failed call in a batch": Way(Fault.batch_call(503), BUSY),
    "expired token": Way(Fault.expire_token(), (Code.PERMISSION_DENIED,)),
}
AFTER_LOST_REPLY = {
    name: Way(Fault.lost_reply(), (code, Code.UNKNOWN), acts=True, then=then)
    for name, code, then in [
        ("lost reply, then an outage", Code.UNAVAILABLE, answering(503)),
        ("lost reply, then a denial", Code.PERMISSION_DENIED, answering(403)),
        ("lost reply, then no login", Code.UNAUTHENTICATED, revoking_login),
    ]
}
ONLY_FOR = {
    "flip_reply_bit": ["read"],
    "flip_request_bit": ["insert", "part", "resumable_chunk"],
    "partial_chunk": ["resumable_chunk"],
    "empty_page": ["list"],
    "batch_call": ["batch"],
}
STALL = Way(Fault.stall(), SILENT)


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    use_parts_of(monkeypatch, PART)
    monkeypatch.setattr("tffs_gcs._listing.pages._MAX_EMPTY_PAGES", 5)
    monkeypatch.setattr("tffs_gcs._api.client._PATIENCE_IF_SLOW", 1)


def requests_of(operation):
    """How many of each kind it makes when all goes well."""
    with operation.site() as site:
        before = site.files()
        assert operation.run(site.client()) == operation.result
        assert operation.is_done(site, before) and not site.leftovers()
        assert not operation.needs or operation.needs in site.kinds()
        return Counter(site.kinds())


def cannot_try_again(name, kind, way):
    """A stream has handed out its bytes, and a resumable upload has let go of them."""
    return (name, way.fault.action) == ("stream", "flip_reply_bit") or (
        (kind, way.fault.action) == ("resumable_chunk", "flip_request_bit")
    )


def run_case(name, kind, index, way, lasts, quirks=(), stalled=None, **settings):
    """Fail request number `index` of a kind. False if no such request can fail in this way."""
    operation = OPERATIONS[name]
    with operation.site(FORGETFUL | dict(quirks)) as site:
        server, fs = site.server, site.client(max_retries=RETRIES, **settings)
        before = site.files(), server.folders("b")
        fault = server.inject(way.fault, kind=kind, skip=index, times=None if lasts else 1)
        if way.then:
            server.inject(Fault.call(lambda: way.then(site), after=True), kind=kind, skip=index)
        if stalled:  # A stalled request never reaches a call, but it does meet the predicate.
            server.inject(Fault.call(bool), when=lambda _: fault.fired and stalled.set())
        outcome = outcome_of(lambda: operation.run(fs))
        assert len(server.requests) < MOST_REQUESTS and site.clock.now_seconds() < MOST_SECONDS

        if isinstance(outcome, OpError):
            assert lasts or way.then or cannot_try_again(name, kind, way), outcome
            # A rename that is under way goes on, whatever keeps the client from polling it.
            codes = (Code.UNKNOWN,) if kind == "operation" else way.codes
            check_failure(operation, site, codes, before, outcome)
        else:
            assert outcome == operation.result
            assert operation.is_done(site, before[0])
        if not way.then and not (lasts and kind in CLEAN_UPS):
            check_leftovers(site, kind, fault.fired if way.acts else 0)
        if operation.after is None and not way.then:  # Nothing wrong stays cached.
            server.clear_faults()
            assert operation.run(fs) == operation.result
        return fault.fired > 0


def check_failure(operation, site, codes, before, error):
    assert error.error_code in codes, error
    assert "gs://b" in error.message and "upload_id" not in error.message
    files = site.files()
    is_untouched = (files, site.server.folders("b")) == before
    is_halfway = operation.halfway is not None and operation.halfway(files)
    if error.error_code == Code.UNKNOWN:
        assert operation.after is not None, error
        assert is_untouched or is_halfway or operation.is_done(site, before[0]), error
    else:
        assert is_untouched or is_halfway, error


def check_leftovers(site, kind, lost_replies):
    """The one exception: a start whose reply was lost leaves an upload that holds no bytes."""
    assert site.temporaries() == []
    uploads = site.server.open_uploads
    assert not any(upload.parts for upload in uploads)
    leaves_one = {"parts_start": site.server.quirks.xml_multipart, "resumable_start": True}
    assert len(uploads) == (lost_replies if leaves_one.get(kind) else 0)


def failures_in_sweep(name, ways, lasting, quirks=()):
    failures = []
    for kind, count in requests_of(OPERATIONS[name]).items():
        for label, way in ways.items():
            if kind not in ONLY_FOR.get(way.fault.action, [kind]):
                continue
            for index, lasts in [(i, lasts) for i in range(count) for lasts in lasting]:
                try:
                    fired = run_case(name, kind, index, way, lasts, quirks)
                except AssertionError as error:
                    failures.append(f"{label} at {kind} {index}{' for good' * lasts}: {error}")
                    continue
                if not fired:
                    assert index or way.fault.action not in ("status", "reset", "lost_reply")
                    break
    return "\n".join(failure[:400] for failure in failures)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_request_fails_in_each_way(name):
    if failures := failures_in_sweep(name, WAYS, lasting=(False, True)):
        pytest.fail(failures, pytrace=False)


CHANGES = [name for name, operation in OPERATIONS.items() if operation.after is not None]


@pytest.mark.parametrize("name", CHANGES)
def test_only_unknown_hides_an_effect_after_a_lost_reply(name):
    if failures := failures_in_sweep(name, AFTER_LOST_REPLY, lasting=(False,)):
        pytest.fail(failures, pytrace=False)


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize(
    "quirks",
    [
        {"idempotency_tokens": True, "repeated_parts_finish_status": 200},
        {"repeated_move_status": 412, "repeated_compose_status": 404},
    ],
    ids=["replayed", "other statuses"],
)
def test_each_answer_to_a_repeated_call(name, quirks):
    if failures := failures_in_sweep(name, {"lost reply": WAYS["lost reply"]}, (False,), quirks):
        pytest.fail(failures, pytrace=False)


def test_each_request_stalls():
    """Stalls take real time, so they overlap: each case starts once the last one is waiting."""
    cases = [
        (name, kind, index, STALL, lasts)
        for name, operation in OPERATIONS.items()
        for kind, count in requests_of(operation).items()
        for index in range(count)
        for lasts in (True, False)
    ]
    futures = {}
    with ThreadPoolExecutor(96) as pool:
        for case in cases:
            waiting = threading.Event()
            futures[case] = future = pool.submit(run_case, *case, stalled=waiting, idle_timeout=1)
            future.add_done_callback(lambda _, waiting=waiting: waiting.set())
            waiting.wait()
    failures = {case[:3]: future.exception() for case, future in futures.items()}
    assert {case: error for case, error in failures.items() if error} == {}
    assert all(future.result() for case, future in futures.items() if case[2] == 0)


def test_the_long_listing_is_cut_in_ranges():
    operation = OPERATIONS["list in ranges"]
    with operation.site() as site:
        operation.run(site.client())
        assert any("endOffset" in record.query for record in site.server.requests)
