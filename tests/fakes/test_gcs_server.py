"""The fake GCS server's HTTP, network model, lifetime and process."""

import http.client
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.raw_gcs import UPLOAD, RawGcs, connect, crc32c

from tffs_fakes import FakeGcsProcess, FakeGcsServer, Fault, NetworkModel


@pytest.fixture
def gcs(server):
    return RawGcs(server)


def open_socket(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=10)


def test_chunked_body_and_expect(server):
    with open_socket(server) as sock:
        head = f"POST {UPLOAD}?name=k HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"
        sock.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert sock.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"2\r\nab\r\n1;ext\r\nc\r\n0\r\n\r\n")
        assert sock.recv(12) == b"HTTP/1.1 200"
    assert server.get("b", "k") == b"abc"


def test_one_connection_carries_small_and_large_replies(server):
    bodies = {"small": b"s", "large": os.urandom(1 << 20)}
    for name, body in bodies.items():
        server.put("b", name, body)
    with closing(connect(server)) as connection:
        for name in ("small", "small", "large", "small"):
            for method in ("HEAD", "GET"):
                connection.request(method, f"/b/{name}")
                response = connection.getresponse()
                assert response.headers["Content-Length"] == str(len(bodies[name]))
                assert response.read() == (bodies[name] if method == "GET" else b"")


def test_a_client_that_does_not_read_holds_up_nobody(server, gcs):
    server.put("b", "k", bytes(60_000))
    with open_socket(server) as sock:
        for _ in range(200):
            sock.sendall(b"GET /b/k HTTP/1.1\r\n\r\n")
            assert gcs.stat("k").status == 200
        with sock.makefile("rb") as replies:
            for _ in range(200):
                assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
                http.client.parse_headers(replies)
                assert replies.read(60_000) == bytes(60_000)
    assert {record.bytes_out for record in server.requests if record.kind == "read"} == {60_000}


def test_one_of_many_exclusive_creates_wins(gcs):
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: gcs.insert("k", ifGenerationMatch=0), range(32))
    assert sorted(answer.status for answer in answers) == [200] + [412] * 31


def test_close_ends_stalls_and_half_sent_requests(capfd):
    before = set(threading.enumerate())
    with FakeGcsServer() as server:
        arrived = threading.Semaphore(0)
        for fault in (Fault.stall(), Fault.stall(3600)):
            server.inject(fault, name=str(fault.seconds), when=lambda _: not arrived.release())
        sockets = [open_socket(server) for _ in range(4)]
        sockets[0].sendall(b"PUT /b/k HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf")
        sockets[1].sendall(b"GET /b/None HTTP/1.1\r\n\r\n")
        sockets[2].sendall(b"GET /b/3600 HTTP/1.1\r\n\r\n")
        assert arrived.acquire(timeout=10)
        assert arrived.acquire(timeout=10)
        threads = set(threading.enumerate()) - before
    for thread in threads:
        thread.join(10)
    assert not any(thread.is_alive() for thread in threads)
    assert sockets[1].recv(1) == sockets[2].recv(1) == b""
    for sock in sockets:
        sock.close()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("model", "operation"),
    [
        (NetworkModel(latency=0.1), lambda gcs: gcs.stat("k")),
        (NetworkModel(connection_rate=2e6), lambda gcs: gcs.read("k")),
        (NetworkModel(connection_rate=2e6), lambda gcs: gcs.insert("k", bytes(200_000))),
        (NetworkModel(total_rate=2e6), lambda gcs: gcs.read("k")),
        (NetworkModel(per_listed_name=0.1), lambda gcs: gcs.list()),
        (NetworkModel(per_batch_call=0.05), lambda gcs: gcs.batch_delete("xy")),
        (NetworkModel(stall_every=2, stall_seconds=0.1), lambda gcs: [*map(gcs.read, "kk")]),
    ],
)
def test_the_model_is_a_lower_bound(server, gcs, model, operation):
    server.put("b", "k", bytes(200_000))
    server.network = model
    started = time.monotonic()
    operation(gcs)
    assert time.monotonic() - started > 0.09


def test_process():
    piece = os.urandom(1 << 20)
    with FakeGcsProcess(network=NetworkModel.in_region()) as process:
        process.put_many("b", {"x": b"1", "y": b"2"})
        process.put_repeated("b", "huge", piece, 5 << 10)
        process.put_repeated("b", "three", piece, 3)
        process.set_network(None)
        process.reserve_memory(1 << 20)
        assert RawGcs(process).read("huge", "-3").body == piece[-3:]
        assert process.resource("b", "huge")["size"] == str(5 << 30)
        assert process.resource("b", "three")["crc32c"] == crc32c(piece * 3)
        assert (process.names("b"), process.get("b", "x")) == (["huge", "three", "x", "y"], b"1")
        with pytest.raises(KeyError):
            process.get("b", "missing")
        [record] = process.take_requests()
        assert (record.kind, record.status, record.bytes_out) == ("read", 206, 3)
        assert process.take_requests() == []


def test_process_dies_with_its_parent():
    script = "import os, tffs_fakes; p = tffs_fakes.FakeGcsProcess(); print(p.url); os._exit(0)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as parent:
        assert parent.stdout.readline().startswith(b"http://127.0.0.1:")
        # The server inherited this pipe, so it ends only when the server does.
        assert select.select([parent.stderr], [], [], 20)[0]
        assert parent.stderr.read() == b""


FORKING = """
import http.client, os
from tffs_fakes import FakeGcsServer, Fault

with FakeGcsServer() as server:
    server.put("b", "k", b"data")
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=10)

    def read():
        connection.request("GET", "/b/k")
        return connection.getresponse().read()

    read()
    wait, go = os.pipe()
    if not os.fork():
        os.close(go)
        os.read(wait, 1)
        server.close()
        os._exit(0)
    server.inject(Fault.reset())
    try:
        read()
    except ConnectionResetError:
        print("reset")
    os.close(go)
    os.wait()
    print(read())
"""


def test_a_forked_child_neither_holds_sockets_open_nor_closes_the_server():
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, timeout=30)
    assert result.stdout.split() == [b"reset", b"b'data'"], result.stderr


def test_tls(tmp_path):
    authority = pytest.importorskip("trustme").CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    data = os.urandom(3 << 20)
    with FakeGcsProcess(cert=tmp_path / "pem", key=tmp_path / "pem") as process:
        process.create_bucket("b")
        host = process.url.removeprefix("https://")
        with closing(http.client.HTTPSConnection(host, context=context)) as connection:
            connection.request("PUT", "/b/k", data)
            connection.getresponse().read()
            connection.request("GET", "/b/k")
            assert connection.getresponse().read() == data


def test_command_line():
    command = [sys.executable, "-m", "tffs_fakes.gcs", "--bucket", "a", "b"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.url = child.stdout.readline().strip()
            assert RawGcs(child).list().status == 200
        finally:
            child.terminate()
    refused = subprocess.run([*command, "Bad Name"], capture_output=True, text=True, timeout=20)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "Invalid bucket name" in refused.stderr


def test_the_log_shows_each_request_and_no_secret():
    command = [sys.executable, "-m", "tffs_fakes.gcs", "--bucket", "b", "--log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.url = child.stdout.readline().strip()
            gcs = RawGcs(child, "secret")
            gcs.chunk(gcs.start_resumable("a\x1b[2J").headers["Location"], "0-2/3", b"abc")
            gcs.read("a\x1b[2J", "0-1")
            gcs.batch_delete(["x"])
            lines = [child.stdout.readline().split(" in=")[0] for _ in range(5)]
        finally:
            child.terminate()
    assert [line.split(maxsplit=1)[1].strip() for line in lines] == [
        "200 POST resumable_start b/a\\x1b[2J",
        "200 PUT resumable_chunk b/a\\x1b[2J bytes 0-2/3",
        "206 GET read b/a\\x1b[2J bytes=0-1",
        "200 POST batch",
        "DELETE delete b/x",
    ]


def test_importing_the_package_loads_no_server():
    script = "import sys, tffs_fakes; sys.exit('tffs_fakes.gcs' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
