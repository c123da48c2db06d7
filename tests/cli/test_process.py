"""The command as a process: streams, signals, terminals and what it imports."""

import os
import pty
import signal
import termios
import time
from contextlib import suppress
from importlib.metadata import entry_points, version

import pytest
from support.cli_trees import TREE, read_local, under, write_local

from tffs._cli import main
from tffs_fakes import Fault


def finish(process, data=None):
    out, err = process.communicate(data, timeout=60)
    return process.returncode, out, err


def test_the_script_is_installed(tffs):
    assert entry_points(group="console_scripts")["tffs"].load() is main
    assert tffs("--version").lines == [f"tffs {version('tffs-storage')}"]
    assert "sync" in tffs().out
    assert tffs("-h").out == tffs("--help").out


@pytest.mark.parametrize(
    "arguments", [["nope"], ["ls", "-Z"], ["cp", "a"], ["rm"], ["mv", "-", "a"], ["sync", "a"]]
)
def test_a_usage_error_is_one_line(tffs, arguments):
    code, out, err = tffs(*arguments, ok=False)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "--help" in err


def test_a_bad_setting_is_one_line(tffs, monkeypatch):
    monkeypatch.setenv("GCS_READ_CACHE_MAX_SIZE_MB", "lots")
    assert "GCS_READ_CACHE_MAX_SIZE_MB" in tffs("ls", "gs://b", ok=False).error


def test_bytes_pass_through_standard_streams(spawn, server):
    data = bytes(range(256)) * 10_000
    assert finish(spawn("cp", "-", "gs://b/k"), data) == (0, b"", b"")
    assert finish(spawn("cat", "gs://b/k", "-"), b"end") == (0, data + b"end", b"")


@pytest.mark.parametrize("arguments", [["cat", "f"], ["ls"], ["cp", "-v", "f", "g"], ["--help"]])
def test_a_closed_pipe_is_quiet(spawn, arguments):
    write_local({"f": b"1"})
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = spawn(*arguments, stdout=write_end)
    os.close(write_end)
    assert finish(process) == (141, None, b"")


@pytest.mark.parametrize(("mode", "words"), [("rb", b"standard output"), ("ab", b"output too")])
def test_an_output_that_cannot_be_used(spawn, mode, words):
    write_local({"f": b"1", "g": b"2"})
    with open("f", mode) as output:
        code, _, err = finish(spawn("cat", "g" if mode == "rb" else "f", stdout=output))
    assert (code, err.count(b"\n")) == (1, 1)
    assert words in err


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, -2), (signal.SIGTERM, 143)])
def test_a_signal_is_quiet_and_leaves_no_half_file(spawn, server, number, code):
    for name in ("d/1", "d/2"):
        server.put("b", name, [bytes(1 << 20)] * 12)

    def is_past_the_start(request):
        return not request.headers.get("range", "bytes=0-").startswith("bytes=0-")

    server.inject(Fault.stall(), kind="read", when=is_past_the_start, times=None)
    process = spawn("cp", "-r", "gs://b/d", "out")
    while len(read_local()) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    assert all(".tffs-tmp-" in name for name in read_local())
    process.send_signal(number)
    assert finish(process) == (code, b"", b"")
    assert os.listdir("out") == []


@pytest.mark.parametrize("size", [(0, 0), (24, 100)])
def test_a_terminal_gets_a_bar_and_no_raw_name(spawn, size):
    write_local(under("d", TREE) | {"d/\x1b]0;title\x07": b"x"})
    screen, terminal = pty.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(terminal, size)
    process = spawn("cp", "-rv", "d", "e", stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while chunk := file.read(4096):
            shown += chunk
    assert process.wait(60) == 0
    assert b"100%" in shown and b"4/4 files" in shown
    assert rb"\x1b]0;title\x07" in shown and b"\x1b" not in shown


def test_a_local_command_imports_nothing_heavy(spawn):
    write_local(under("d", TREE) | under("e", TREE))
    code, _, err = finish(spawn("sync", "d", "e", env={"PYTHONPROFILEIMPORTTIME": "1"}))
    imported = {line.split()[-1].split(".")[0] for line in err.decode().splitlines()}
    assert code == 0 and "click" in imported
    assert not imported & {"google_crc32c", "fsspec", "pycurl", "tffs_fakes", "tffs_gcs", "tqdm"}
    assert b"google." not in err


def test_a_bug_in_a_plugin_is_one_line(spawn):
    write_local(
        {
            "buggy.py": b"import tffs_ram\nclass Fs(tffs_ram.RamFileSystem):\n  list_dir = None\n",
            "buggy-1.dist-info/METADATA": b"Name: buggy\nVersion: 1\n",
            "buggy-1.dist-info/entry_points.txt": b"[tffs.filesystems]\nbuggy = buggy:Fs\n",
        }
    )
    code, _, err = finish(spawn("ls", "buggy://", env={"PYTHONDEVMODE": ""}))
    assert (code, err.count(b"\n")) == (1, 1)
    assert err.startswith(b"tffs: TypeError")


def test_fake_gcs_serves_until_interrupted(spawn):
    fake = spawn("fake-gcs", "--bucket", "mine")
    url = fake.stdout.readline().decode().strip()
    assert url.startswith("http://127.0.0.1:")
    assert finish(spawn("ls", "gs://mine", env={"STORAGE_EMULATOR_HOST": url})) == (0, b"", b"")
    fake.send_signal(signal.SIGINT)
    assert finish(fake) == (0, b"", b"")
    assert finish(spawn("fake-gcs", "--help"))[1].startswith(b"usage: tffs fake-gcs")
