"""The mount without a kernel. The simulation's theme `mount` adds faults and rivals."""

import concurrent.futures
import errno
import gzip
import itertools
import logging
import os
import random
from contextlib import closing, suppress

import pytest
from support.kernel import PAGE, Kernel

from tffs import errors
from tffs._env import default_registry
from tffs._mount.files import STEP_BYTES
from tffs._mount.stream import LEAST_WEIGHT, STEP
from tffs._mount.tree import LiveTree, SnapshotTree
from tffs._mount.volume import Volume, errno_for
from tffs._read.reader import SourceReader
from tffs_fakes import Fault

BIG = bytes(range(256)) * 4096


def mount(url, tree=LiveTree):
    return Kernel(Volume(tree(default_registry().resolve(url))))


@pytest.fixture(params=[LiveTree, SnapshotTree])
def tree(request, monkeypatch, tmp_path):
    monkeypatch.setenv("TFFS_CACHE_DIR", str(tmp_path / "cache"))
    return request.param


def errno_of(action, *arguments):
    with pytest.raises(errors.OpError) as caught:
        action(*arguments)
    return errno_for(caught.value)


@pytest.fixture(params=["gs://b/top", "ram://top", "memory://mounted", "local"])
def top(request, env, server, tmp_path):
    url = str(tmp_path) if request.param == "local" else request.param
    env.recursively_create_dir(f"{url}/d/empty").raise_if_error()
    env.write_file(f"{url}/d/f", BIG).raise_if_error()
    yield url
    env.delete_recursively(url)


def test_a_tree_is_shown(top):
    kernel = mount(top)
    assert kernel.listdir() == ["d"]
    assert kernel.listdir("d") == ["empty", "f"]
    assert kernel.listdir("d/empty") == []
    assert kernel.stat("d/f").stat.length == len(BIG)
    assert kernel.read("d/f") == BIG
    assert errno_of(kernel.stat, "d/missing") == errno.ENOENT


def test_an_open_sees_each_finished_write(top, env):
    kernel = mount(top)
    for data in (b"one", b"three", b"", b"seven"):
        env.write_file(f"{top}/d/f", data).raise_if_error()
        assert kernel.read("d/f") == data
    env.delete_file(f"{top}/d/f").raise_if_error()
    assert errno_of(kernel.read, "d/f") == errno.ENOENT


def test_a_file_that_became_a_directory(top, env):
    kernel = mount(top)
    assert kernel.read("d/f") == BIG
    env.delete_file(f"{top}/d/f").raise_if_error()
    env.create_dir(f"{top}/d/f").raise_if_error()
    assert errno_of(kernel.volume.open, kernel.stat("d/f").inode, 0) == errno.ESTALE
    assert kernel.volume.lookup(kernel.stat("d").inode, "f", 0).stat.is_directory


def test_a_directory_that_became_a_file(top, env):
    kernel = mount(top)
    assert kernel.listdir("d") == ["empty", "f"]
    env.delete_dir(f"{top}/d/empty").raise_if_error()
    env.write_file(f"{top}/d/empty", b"data").raise_if_error()
    assert kernel.read("d/empty") == b"data"


@pytest.mark.parametrize("is_open", [False, True])
def test_a_stat_is_at_most_five_seconds_old(env, server, clock, is_open):
    server.put("b", "f", b"old")
    kernel = mount("gs://b")
    file = kernel.open("f")
    if not is_open:
        file.close()
    server.put("b", "f", b"longer")
    clock.advance(4)
    assert kernel.stat("f").stat.length == 3
    clock.advance(1)
    assert kernel.stat("f").stat.length == 6
    server.delete("b", "f")
    clock.advance(5)
    assert errno_of(kernel.stat, "f") == errno.ENOENT


def test_a_listed_file_costs_one_request_in_each_epoch(env, server, clock):
    server.put("b", "f", b"data")
    kernel = mount("gs://b")
    kernel.listdir()
    for _ in range(3):
        clock.advance(60)
        server.requests.clear()
        assert (kernel.read("f"), kernel.stat("f").stat.length) == (b"data", 4)
        assert [request.kind for request in server.requests] == ["read"]


def test_forgotten_inodes_take_no_memory(top):
    kernel = mount(top)
    kernel.listdir("d")
    kernel.read("d/f")
    kernel.drop_caches()
    assert len(kernel.volume.inodes) == 1


def test_a_handle_never_mixes_versions(env, server):
    server.put("b", "f", BIG * 4)
    kernel = mount("gs://b")
    old = kernel.open("f")
    assert old.pread(0, 10) == BIG[:10]
    server.put("b", "f", bytes(4 * len(BIG)))
    assert kernel.read("f") == bytes(4 * len(BIG))
    assert old.pread(0, 10) == BIG[:10]
    assert errno_of(old.pread, 3 * len(BIG), 10) == errno.ESTALE


def test_a_file_that_changes_at_every_request_still_opens(env, server):
    server.put("b", "log", b"")
    kernel = mount("gs://b")
    kernel.stat("log")
    grow = Fault.call(lambda: server.put("b", "log", server.get("b", "log") + b"x"))
    server.inject(grow, times=None)
    assert set(kernel.read("log")) == {ord("x")}


def test_so_does_one_that_was_gone_for_a_moment(env, server):
    server.put("b", "log", b"")
    kernel = mount("gs://b")
    kernel.stat("log")
    server.delete("b", "log")
    lengths = itertools.count(1)
    write = Fault.call(lambda: server.put("b", "log", b"x" * next(lengths)), after=True)
    server.inject(write, times=None)
    assert set(kernel.read("log")) == {ord("x")}


def test_an_open_whose_second_try_failed_leaves_no_version_behind(env, server):
    server.put("b", "d/f", b"one")
    kernel = mount("gs://b")
    kernel.stat("d/f")
    server.put("b", "d/f", b"two")
    server.inject(Fault.status(403), kind="list", times=None)
    assert errno_of(kernel.read, "d/f") == errno.EACCES
    server.clear_faults()
    server.put("b", "d/f", b"three")
    assert kernel.read("d/f") == b"three"


def test_damaged_pages_are_not_served_to_the_next_open(tree, env, server):
    server.put("b", "f", BIG)
    kernel = mount("gs://b", tree)
    server.inject(Fault.flip_reply_bit(), kind="read")
    assert errno_of(kernel.read, "f") == errno.EIO
    assert kernel.read("f") == BIG


@pytest.mark.parametrize(("status", "number"), [(403, errno.EACCES), (503, errno.EIO)])
@pytest.mark.parametrize("is_known", [False, True])
def test_a_denial_or_an_outage_is_not_absence(env, server, status, number, is_known):
    server.put("b", "d/f", b"data")
    kernel = mount("gs://b")
    if is_known:
        kernel.read("d/f")
    server.inject(Fault.status(status), times=None)
    assert errno_of(kernel.read, "d/f") == errno_of(kernel.listdir, "d") == number
    server.clear_faults()
    assert kernel.read("d/f") == b"data"


def test_an_encoded_object_has_the_size_that_reading_gives(tree, env, server):
    server.put("b", "text", gzip.compress(b"x" * 5000), content_encoding="gzip")
    for look in (lambda kernel: kernel.listdir(), lambda kernel: None):
        look(kernel := mount("gs://b", tree))
        assert kernel.stat("text").stat.length == 5000
        assert kernel.read("text") == b"x" * 5000


def test_a_listing_reads_no_encoded_object(tree, env, server):
    names = [f"{index}" for index in range(9)]
    for name in names:
        server.put("b", name, gzip.compress(name.encode() * 5000), content_encoding="gzip")
    kernel = mount("gs://b", tree)
    assert kernel.listdir() == names
    assert "read" not in {request.kind for request in server.requests}
    inode = kernel.stat("0").inode
    assert kernel.listdir() == names
    assert kernel.stat("0").inode == inode
    assert [kernel.read(name) for name in names] == [name.encode() * 5000 for name in names]


def test_an_encoded_object_that_cannot_be_read_hides_nothing(tree, env, server):
    server.put("b", "plain", b"data")
    server.put("b", "text", gzip.compress(b"x"), content_encoding="gzip")
    kernel = mount("gs://b", tree)
    server.inject(Fault.status(503), kind="read", name="text", times=None)
    assert kernel.listdir() == ["plain", "text"]
    assert (errno_of(kernel.read, "text"), kernel.read("plain")) == (errno.EIO, b"data")


def test_odd_objects_are_logged_once_and_hide_nothing(tree, env, server, caplog):
    odd = ["d//a", "d/./a", "d/../a", "d/" + "n" * 256, "d/both", "d/"]
    for name in [*odd, "d/both/inner", "d/plain", "d/new\tline é"]:
        server.put("b", name, b"data")
    assert mount("gs://b", tree).read("d/both/inner") == b"data"
    kernel = mount("gs://b", tree)
    with caplog.at_level(logging.WARNING, "tffs"):
        for _ in range(2):
            assert kernel.listdir("d") == ["both", "new\tline é", "plain"]
    assert len(caplog.records) == len(odd)
    assert kernel.read("d/both/inner") == kernel.read("d/plain") == b"data"
    assert errno_of(kernel.stat, "d/no\nobject") == errno.ENOENT


def test_a_marker_is_an_empty_directory_and_is_not_logged(tree, env, server, caplog):
    server.put("b", "d/e/", b"")
    kernel = mount("gs://b", tree)
    assert [kernel.listdir(name) for name in ("", "d", "d/e")] == [["d"], ["e"], []]
    assert caplog.records == []


def test_a_pipe_and_a_link_to_a_directory_are_left_out(tree, env, tmp_path):
    (tmp_path := tmp_path / "top").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "file").write_text("data")
    (tmp_path / "link").symlink_to("file")
    kernel = mount(str(tmp_path), tree)
    assert errno_of(kernel.stat, "pipe") == errno_of(kernel.stat, "loop") == errno.ENOENT
    assert kernel.listdir() == ["file", "link"]
    assert kernel.read("link") == b"data"


@pytest.mark.parametrize(
    ("url", "error"), [("gs://b/no", "NotFound"), ("gs://b/f", "NotADirectory")]
)
def test_only_a_directory_can_be_mounted(tree, env, server, url, error):
    server.put("b", "f", b"data")
    with pytest.raises(getattr(errors, f"{error}Error")):
        mount(url, tree)


def test_a_snapshot_shows_the_versions_of_its_listing(env, server, monkeypatch, tmp_path):
    monkeypatch.setenv("TFFS_CACHE_DIR", str(tmp_path))
    names = ["a", "a-b", "a.b/c", "a0", "b/c/d", "b/e", "b0/f"]
    for name in names:
        server.put("b", f"top[1]/{name}", name.encode())
    kernel = mount("gs://b/top[1]", SnapshotTree)
    assert kernel.read("b/e") == b"b/e"
    for name in ("b/e", "b/c/d", "new"):
        server.put("b", f"top[1]/{name}", b"later")
    server.requests.clear()
    kernel.drop_caches()
    assert kernel.listdir() == ["a", "a-b", "a.b", "a0", "b", "b0"]
    assert (kernel.listdir("b"), kernel.read("b/e")) == (["c", "e"], b"b/e")
    assert errno_of(kernel.stat, "new") == errno.ENOENT
    assert server.requests == []
    assert errno_of(kernel.read, "b/c/d") == errno.ESTALE


class TestStreams:
    DATA = random.Random(0).randbytes(4 * STEP + 1)

    @pytest.fixture
    def kernel(self, env, server):
        server.put("b", "f", self.DATA)
        return mount("gs://b")

    @staticmethod
    def waits(kernel, name, offsets):
        """How many reads of a page need a thread. The file stays open."""
        handle = kernel.volume.open(kernel.stat(name).inode, 0)
        answers = (kernel.volume.files.read(handle, offset, PAGE) for offset in offsets)
        return len([answer() for answer in answers if callable(answer)]), handle

    def test_a_stream_seldom_needs_a_thread(self, kernel):
        assert self.waits(kernel, "f", range(0, len(self.DATA), PAGE))[0] == STEP // PAGE + 4

    def test_a_stream_goes_on_past_where_another_handle_has_read(self, kernel):
        self.waits(kernel, "f", [3 * STEP])
        assert self.waits(kernel, "f", range(0, len(self.DATA), PAGE))[0] == STEP // PAGE + 4

    def test_reads_that_skip_fetch_no_more_than_their_blocks(self, kernel, server):
        server.put("b", "wide", bytes(32 * STEP))
        offsets = range(0, 32 * STEP, STEP // 4)
        assert self.waits(kernel, "wide", offsets)[0] == len(offsets)
        assert sum(request.bytes_out for request in server.requests) < 9 * STEP

    def test_reads_that_wait_for_one_step_sit_out_an_outage_once(self, kernel, mocker):
        _, handle = self.waits(kernel, "f", range(0, STEP, PAGE))
        failing = mocker.patch.object(SourceReader, "lend", side_effect=errors.UnavailableError(""))
        answers = [kernel.volume.files.read(handle, STEP + at, PAGE) for at in (0, PAGE)]
        assert ([*map(errno_of, answers)], failing.call_count) == ([errno.EIO] * 2, 1)
        mocker.stop(failing)
        assert kernel.volume.files.read(handle, STEP, PAGE)() == self.DATA[STEP : STEP + PAGE]

    def test_a_stream_is_checked(self, kernel, server):
        server.inject(Fault.flip_reply_bit(), kind="read", skip=2)
        assert errno_of(kernel.read, "f") == errno.EIO
        assert kernel.read("f") == self.DATA

    @pytest.mark.parametrize("seed", range(5))
    def test_any_reads_give_the_right_bytes(self, kernel, seed):
        files, chance, offset = [kernel.open("f"), kernel.open("f")], random.Random(seed), 0
        for file in chance.choices(files, k=300):
            n = chance.choice([1, 4096, 100_000, STEP + 1])
            assert file.ask(offset, n) == self.DATA[offset : offset + n]
            offset = abs(offset + n + chance.choice([0, 0, 0, 0, n, -3 * n])) % (5 * STEP)

    def test_only_so_many_files_have_steps(self, kernel, server):
        def stream(name):
            server.put("b", name, self.DATA[: 2 * STEP])
            return self.waits(kernel, name, range(0, 2 * STEP, PAGE))

        most = STEP_BYTES // LEAST_WEIGHT
        waits, handles = zip(*map(stream, map(str, range(most + 1))), strict=True)
        few = STEP // PAGE + 1  # Those before the step, and the step.
        assert waits == (few,) * most + (2 * STEP // PAGE,)
        kernel.volume.files.close(handles[0])
        assert stream("next")[0] == few

    def test_a_long_stream_takes_longer_steps(self, kernel, server):
        server.put("b", "long", bytes(128 * STEP))
        waits, _ = self.waits(kernel, "long", range(0, 128 * STEP, PAGE))
        assert waits < STEP // PAGE + 100  # Steps of the least size would take 127.

    def test_streams_that_stand_still_keep_only_so_much_memory(self, kernel, server):
        def memory_kept(name):
            server.put("b", name, data)
            _, handle = self.waits(kernel, name, range(0, len(data), PAGE))
            offsets = range(len(data) - PAGE, 0, -PAGE)
            answers = (kernel.volume.files.read(handle, at, PAGE) for at in offsets)
            views = itertools.takewhile(lambda answer: not callable(answer), answers)
            return sum({id(view.obj): len(view.obj) for view in views}.values())

        data = bytes(64 * STEP)
        kept = [memory_kept(str(index)) for index in range(12)]
        assert max(kept) > LEAST_WEIGHT and sum(kept) <= STEP_BYTES

    @pytest.mark.parametrize("seed", range(3))
    def test_a_long_stream_gives_the_right_bytes_or_hears_of_damage(self, kernel, server, seed):
        def stream():
            starts = sorted(range(0, len(data), PAGE), key=lambda at: at + chance.randrange(STEP))
            with closing(kernel.open("long")) as file:
                for at in starts:
                    file.pread(at, PAGE)
                return file.pread(0, len(data))

        chance = random.Random(seed)
        server.put("b", "long", data := chance.randbytes(40 * STEP + 5))
        # More than one, since a fetch may be cancelled unread.
        server.inject(Fault.flip_reply_bit(), kind="read", skip=12, times=100)
        assert errno_of(stream) == errno.EIO
        server.clear_faults()
        assert stream() == data

    def read_together(self, files):
        """Each page is asked for by whichever file gets there first, and not quite in turn."""
        chance, starts = random.Random(0), range(0, len(self.DATA), PAGE)
        for at in sorted(starts, key=lambda at: at + chance.randrange(STEP // 2)):
            chance.choice(files).pread(at, PAGE)
        return files[0].pread(0, len(self.DATA))

    def test_programs_that_read_together_make_one_stream(self, kernel, server):
        assert self.read_together([kernel.open("f") for _ in range(4)]) == self.DATA
        assert len(server.requests) < 30

    def test_programs_that_read_together_all_hear_of_damage(self, kernel, server):
        files = [kernel.open("f") for _ in range(4)]
        server.inject(Fault.flip_reply_bit(), kind="read")
        assert errno_of(self.read_together, files) == errno.EIO
        assert {errno_of(file.pread, 0, len(self.DATA)) for file in files} == {errno.EIO}
        assert kernel.read("f") == self.DATA

    @pytest.mark.parametrize("part", [(0, 10), (0, 3 * STEP), (4 * STEP - 10, 11), (PAGE, 10)])
    def test_pages_that_an_earlier_open_left_are_checked_too(self, kernel, server, part):
        server.inject(Fault.flip_reply_bit(), kind="read")
        with closing(kernel.open("f")) as file:
            file.pread(*part)
        assert errno_of(kernel.read, "f") == errno.EIO
        assert kernel.read("f") == self.DATA

    @pytest.mark.parametrize("closed", [(), (0,), (1,), (0, 1), (1, 0)], ids=str)
    @pytest.mark.parametrize("readers", [(0, 0), (0, 1)], ids=["one handle", "two handles"])
    def test_a_header_and_a_footer_do_not_spare_the_rest_its_check(
        self, kernel, server, readers, closed
    ):
        files = [kernel.open("f"), kernel.open("f")]
        for reader, part in zip(readers, [(0, 10), (4 * STEP - 10, 11)], strict=True):
            files[reader].pread(*part)
        for index in closed:
            files[index].close()
        server.inject(Fault.flip_reply_bit(), kind="read")
        assert errno_of(kernel.read, "f") == errno.EIO
        assert kernel.read("f") == self.DATA

    @pytest.mark.parametrize("is_damaged", [False, True])
    @pytest.mark.parametrize("seed", range(10))
    def test_pages_are_checked_in_whatever_order_they_come(self, kernel, server, seed, is_damaged):
        def read_in_pieces():
            for _ in range(20):
                with closing(kernel.open("f")) as passing:
                    file = chance.choice([passing, *files])
                    file.pread(chance.randrange(len(self.DATA)), chance.choice([1, STEP // 3]))
            return kernel.read("f")

        files, chance = [kernel.open("f"), kernel.open("f")], random.Random(seed)
        server.inject(Fault.flip_reply_bit(), kind="read", skip=seed % 4, times=int(is_damaged))
        if is_damaged:
            assert errno_of(read_in_pieces) == errno.EIO
        assert (kernel.read("f") if is_damaged else read_in_pieces()) == self.DATA

    @pytest.mark.parametrize("is_damaged", [False, True])
    @pytest.mark.parametrize("seed", range(10))
    def test_a_whole_read_is_checked_whatever_the_kernel_drops(
        self, kernel, server, seed, is_damaged
    ):
        def read_between_drops():
            for _ in range(6):
                with closing(kernel.open("f")) as file:
                    file.pread(chance.randrange(len(self.DATA)), chance.choice([1, 2 * STEP]))
                assert chance.random() < 0.7 or kernel.read("f") == self.DATA
                pages = kernel.pages[file.node.inode]
                for at in chance.sample(sorted(pages), len(pages) // 4):
                    del pages[at]
                kernel.volume.tree.top.fs.flush_caches()
            assert kernel.read("f") == self.DATA

        chance = random.Random(seed)
        server.inject(Fault.flip_reply_bit(), kind="read", skip=seed * 3, times=int(is_damaged))
        with suppress(*[errors.DataLossError] * is_damaged):
            read_between_drops()
        server.clear_faults()
        assert kernel.read("f") == self.DATA

    def test_a_file_that_is_read_in_very_many_pieces_is_checked(self, kernel, server):
        def read_scattered():
            with closing(kernel.open("long")) as file:
                for at in random.Random(0).sample(range(0, 24 * STEP, PAGE), 500):
                    file.pread(at, 1)
                file.pread(0, 24 * STEP)

        server.put("b", "long", bytes(24 * STEP))
        server.inject(Fault.flip_reply_bit(), kind="read")
        assert errno_of(read_scattered) == errno.EIO

    def test_reads_that_end_within_blocks_fetch_each_block_once(self, env, server, monkeypatch):
        monkeypatch.setenv("GCS_READ_CACHE_MAX_SIZE_MB", "0")
        monkeypatch.setattr("tffs._mount.files.STEP_BYTES", 0)
        monkeypatch.setattr("tffs._read.fetcher._MIN_PATIENCE_SECONDS", 60)
        server.put("b", "f", self.DATA)
        file = mount("gs://b").open("f")
        assert b"".join(file.ask(at, 3 * PAGE) for at in range(0, 5 * STEP, 3 * PAGE)) == self.DATA
        assert sum(r.bytes_out for r in server.requests if r.kind == "read") == len(self.DATA)

    @pytest.mark.parametrize("goes_on", [0, 1], ids=["the first", "the second"])
    def test_streams_over_pages_that_the_kernel_drops_are_each_checked(
        self, kernel, server, goes_on
    ):
        def stream(file, start, end):
            for at in range(start * STEP, end * STEP, PAGE):
                file.ask(at, PAGE)

        server.put("b", "long", bytes(12 * STEP))
        server.inject(Fault.flip_reply_bit(), kind="read", skip=1)
        files, reached = [kernel.open("long"), kernel.open("long")], [6, 2]
        for file, end in zip(files, reached, strict=True):
            stream(file, 0, end)
        assert errno_of(stream, files[goes_on], reached[goes_on], 12) == errno.EIO


class TestAhead:
    NAMES = tuple(f"{index:03}" for index in range(100))

    @pytest.fixture
    def kernel(self, env, server, clock, mocker):
        mocker.patch.object(clock, "sleep")  # A retry's backoff would age what was fetched.
        for name in self.NAMES:
            server.put("b", name, name.encode() * PAGE)
        kernel = mount("gs://b")
        kernel.listdir()
        server.requests.clear()
        yield kernel
        # An early open that outlived its server would be retried during later tests.
        early = [future for _, future in kernel.volume._ahead._early.values()]
        concurrent.futures.wait([future for future in early if not future.cancel()], 60)

    @staticmethod
    def found(kernel, name):
        """Waits for a file's early open."""
        return kernel.volume._ahead._early[name][1].result(60)

    def test_files_in_order_are_asked_for_early_and_once(self, kernel, server):
        for name in self.NAMES[:6]:
            kernel.read(name)
        assert self.found(kernel, "060")
        assert [kernel.read(name)[:3].decode() for name in self.NAMES[6:]] == [*self.NAMES[6:]]
        assert sorted(request.name for request in server.requests) == [*self.NAMES]

    def test_a_directory_that_is_read_quickly_is_fetched_whole_and_once(self, kernel, server):
        names = self.NAMES[::-1]
        for name in names[:16]:
            kernel.read(name)
        assert all(map(self.found, [kernel] * 84, names[16:]))
        server.requests.clear()
        assert [kernel.read(name)[:3].decode() for name in names[16:]] == [*names[16:]]
        assert server.requests == []
        for name in names[:20]:
            kernel.read(name)
        assert len(server.requests) == 20

    def test_files_out_of_order_are_not(self, kernel, server):
        for name in self.NAMES[::-7]:
            kernel.read(name)
        assert len(server.requests) == len(self.NAMES[::-7])

    @pytest.mark.parametrize(("seconds", "start"), [(2, b"003"), (3, b"new")])
    def test_an_early_open_expires(self, kernel, server, clock, seconds, start):
        for name in self.NAMES[:3]:
            kernel.read(name)
        assert self.found(kernel, "003")
        server.put("b", "003", b"new")
        clock.advance(seconds)
        assert kernel.read("003")[:3] == start
