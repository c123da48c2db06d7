"""Fault injection and the request log of the fake GCS server."""

import http.client
from contextlib import closing

import pytest
from support.raw_gcs import RawGcs, connect, object_path

from tffs_fakes import Fault


@pytest.fixture
def gcs(server):
    return RawGcs(server)


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_log(server, gcs, size):
    gcs.insert("a/k", bytes(size))
    gcs.read("a/k", "1-")
    insert, read = server.requests
    assert (insert.kind, insert.name, insert.status, insert.bytes_in) == (
        "insert",
        "a/k",
        200,
        size,
    )
    assert (read.kind, read.method, read.bucket, read.status) == ("read", "GET", "b", 206)
    assert read.bytes_out == size - 1
    assert (read.query, read.headers["range"]) == ({"alt": "media"}, "bytes=1-")


def test_matching(server, gcs):
    injection = server.inject(Fault.status(503), kind="insert", name="k", skip=1, times=2)
    assert (gcs.insert("other").status, gcs.stat("k").status) == (200, 404)
    assert [gcs.insert("k").status for _ in range(4)] == [200, 503, 503, 200]
    assert injection.fired == 2
    endless = server.inject(Fault.html(), when=lambda record: "range" in record.headers, times=None)
    assert [gcs.read("k", span).status for span in ("0-", None, "0-")] == [502, 200, 502]
    endless.remove()
    assert gcs.read("k", "0-").status == 206
    server.inject(Fault.reset())
    server.clear_faults()
    assert gcs.read("k").status == 200
    with pytest.raises(ValueError, match="unknown kind 'get'"):
        server.inject(Fault.reset(), kind="get")


def test_faults_fire_in_turn(server, gcs):
    for status, skip in ((429, 0), (500, 0), (503, 2)):
        server.inject(Fault.status(status), skip=skip)
    assert [gcs.list().status for _ in range(4)] == [429, 500, 503, 200]


@pytest.mark.parametrize(("fault", "names"), [(Fault.reset(), []), (Fault.lost_reply(), ["k"])])
def test_resets(server, gcs, fault, names):
    server.inject(fault)
    with pytest.raises(ConnectionResetError):
        gcs.insert("k")
    assert server.names("b") == names


def test_damaged_replies(server, gcs):
    server.put("b", "k", b"abcd")
    server.inject(Fault.cut_body())
    with pytest.raises(http.client.IncompleteRead) as caught:
        gcs.read("k")
    assert (caught.value.partial, server.requests[0].bytes_out) == (b"ab", 2)
    server.inject(Fault.flip_reply_bit())
    assert [gcs.read("k").body for _ in range(2)] == [b"abbd", b"abcd"]


def test_senseless_faults_are_not_counted(server, gcs):
    server.put("b", "k", b"abcd")
    faults = [Fault.flip_reply_bit(), Fault.flip_request_bit(), Fault.partial_chunk()]
    faults += [Fault.empty_page(), Fault.batch_call(), Fault.expire_token()]
    injections = [server.inject(fault) for fault in faults]
    assert (gcs.stat("k").status, gcs.read("missing").status) == (200, 404)
    injections.append(server.inject(Fault.cut_body()))
    assert gcs.delete("k").status == 204
    assert [injection.fired for injection in injections] == [0] * 7


def test_stall(server, gcs):
    server.put("b", "k", b"")
    server.inject(Fault.stall())
    with closing(connect(server, timeout=0.2)) as connection:
        connection.request("DELETE", object_path("k"))
        with pytest.raises(TimeoutError):
            connection.getresponse()
    server.inject(Fault.stall(0.01), kind="stat")
    assert gcs.stat("k").status == 200


def test_rivals(server, gcs):
    server.inject(Fault.call(lambda: server.put("b", "k", b"early")))
    assert gcs.insert("k", ifGenerationMatch=0).status == 412
    server.inject(Fault.lost_reply())
    server.inject(Fault.call(lambda: server.put("b", "k", b"late"), after=True))
    with pytest.raises(ConnectionResetError):
        gcs.delete("k")
    assert server.get("b", "k") == b"late"


def test_faults_inside_a_batch(server, gcs):
    for name in "wxyz":
        server.put("b", name, b"")
    server.inject(Fault.batch_call(500, index=1))
    server.inject(Fault.status(429), kind="delete", name="z")
    assert gcs.batch_delete("wxyz").status == 200
    assert [call.status for call in server.requests[0].calls] == [204, 500, 204, 429]
    assert server.names("b") == ["x", "z"]
