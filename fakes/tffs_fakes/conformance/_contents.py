"""Reading and writing."""

from __future__ import annotations

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tffs import Code, errors
from tffs_fakes.conformance._site import Site, expect

_DIGITS = b"0123456789"


def _noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


class ReadingTests:
    @pytest.mark.parametrize(
        ("offset", "n", "code"),
        [
            (0, 10, Code.OK),
            (3, 4, Code.OK),
            (4, 0, Code.OK),
            (10, 0, Code.OK),
            (7, 4, Code.OUT_OF_RANGE),
            (10, 1, Code.OUT_OF_RANGE),
            (1 << 40, 1, Code.OUT_OF_RANGE),
            (1, 1 << 50, Code.OUT_OF_RANGE),
        ],
    )
    def test_read_gives_the_bytes_it_got(self, site: Site, offset: int, n: int, code: Code) -> None:
        site.make({"f": _DIGITS})
        with site.env.new_random_access_file(site / "f").value as file:
            result = file.read(offset, n)
        expect(result.status, code)
        assert type(result.data) is bytes
        assert result.data == _DIGITS[offset : offset + n]

    def test_bad_reads_are_refused(self, site: Site) -> None:
        site.make({"f": _DIGITS})
        with site.env.new_random_access_file(site / "f").value as file:
            expect(file.read(-1, 1).status, Code.INVALID_ARGUMENT)
            expect(file.read(0, -1).status, Code.INVALID_ARGUMENT)
            assert file.read(0, 1).data == b"0"
        expect(file.read(0, 1).status, Code.FAILED_PRECONDITION)
        expect(file.close())

    def test_slices_of_a_file(self, site: Site) -> None:
        site.make({"f": _DIGITS})
        for start, end in [(2, 5), (-3, None), (0, -2), (-30, 4), (5, 2), (8, 99), (99, None)]:
            assert site.fs.read_file(site / "f", start, end) == _DIGITS[start:end]

    def test_handles_are_independent(self, site: Site) -> None:
        site.make({"f": _DIGITS})
        with site.env.new_random_access_file(site / "f").value as first:
            assert first.read(0, 2).data == b"01"
            with site.env.new_random_access_file(site / "f").value as second:
                assert second.read(6, 2).data == b"67"
            assert first.read(2, 2).data == b"23"

    def test_threads_share_a_handle(self, site: Site) -> None:
        data = _noise(600_000)
        site.make({"f": data})
        offsets = random.Random(0).sample(range(len(data) - 5000), 64)
        file = site.env.new_random_access_file(site / "f").value
        with file, ThreadPoolExecutor(8) as pool:
            pieces = list(pool.map(lambda offset: file.read(offset, 5000).data, offsets))
        assert pieces == [data[offset : offset + 5000] for offset in offsets]

    def test_memory_region(self, site: Site) -> None:
        site.make({"f": _DIGITS, "empty": b""})
        region = site.env.new_read_only_memory_region(site / "f").value
        assert region.readonly
        assert bytes(region) == _DIGITS
        expect(site.env.new_read_only_memory_region(site / "empty").status, Code.INVALID_ARGUMENT)

    def test_stat(self, site: Site) -> None:
        site.make({"d/f": _DIGITS})
        stat = site.env.stat(site / "d/f").value
        assert (stat.length, stat.is_directory) == (10, False)
        assert stat.mtime_nsec > 0
        assert site.env.get_file_size(site / "d/f").value == 10
        assert site.env.stat(site / "d").value.is_directory
        with closing(site.fs.open_read(site / "d/f")) as reader:
            assert reader.size() == 10

    def test_a_version_changes_with_the_contents(self, site: Site) -> None:
        site.make({"f": b"one"})
        before = site.env.stat(site / "f").value.version
        assert site.env.stat(site / "f").value.version == before
        site.make({"f": b"three"})
        after = site.env.stat(site / "f").value.version
        assert after != before or (before is None and after is None)

    def test_no_cache_hides_own_changes(self, site: Site) -> None:
        for data in (b"step=1", b"step=2", b"step=10", b""):
            site.make({"f": data})
            assert site.read("f") == data
            assert site.env.get_file_size(site / "f").value == len(data)
        expect(site.env.delete_file(site / "f"))
        assert not site.exists("f")
        expect(site.env.read_file(site / "f").status, Code.NOT_FOUND)
        site.make({"f": b"step=3"})
        assert site.read("f") == b"step=3"
        site.env.flush_caches()
        assert site.read("f") == b"step=3"

    def test_bulk_calls_answer_for_each_path(self, site: Site) -> None:
        site.make({"a": b"A", "b": b"B"})
        paths = [site / "a", site / "missing", site / "b"]
        codes = [status.code for status in site.env.paths_exist(paths)]
        assert codes == [Code.OK, Code.NOT_FOUND, Code.OK]
        first, missing, last = site.fs.read_files(paths)
        assert (first, type(missing), last) == (b"A", errors.NotFoundError, b"B")
        outcomes = [type(outcome) for outcome in site.fs.delete_files(paths)]
        assert outcomes == [type(None), errors.NotFoundError, type(None)]
        assert site.files() == {}


class WritingTests:
    @pytest.mark.parametrize("size", [0, 1, 65_537, (2 << 20) + 1])
    def test_round_trip(self, site: Site, size: int) -> None:
        data = _noise(size)
        with site.env.new_writable_file(site / "f").value as file:
            for start in range(0, size, 300_001):
                expect(file.append(data[start : start + 300_001]))
            assert file.tell() == size
        expect(site.env.copy_file(site / "f", site / "copy"))
        assert site.files() == {"f": data, "copy": data}

    def test_closing_an_unused_writer_makes_the_file(self, site: Site) -> None:
        site.make({"emptied": b"old", "kept": b"old"})
        for name in ("emptied", "written"):
            expect(site.env.new_writable_file(site / name).value.close())
        for name in ("kept", "appended"):
            expect(site.env.new_appendable_file(site / name).value.close())
        assert site.files() == {"emptied": b"", "written": b"", "kept": b"old", "appended": b""}

    def test_append_goes_on_from_the_end(self, site: Site) -> None:
        site.make({"f": b"one"})
        assert site.read("f") == b"one"
        with site.env.new_appendable_file(site / "f").value as file:
            assert file.tell() == 3
            expect(file.append(b"two"))
            assert file.tell() == 6
        assert site.read("f") == b"onetwo"

    def test_two_appenders_both_land(self, site: Site) -> None:
        site.make({"f": b"0"})
        first, second = (site.env.new_appendable_file(site / "f").value for _ in range(2))
        expect(first.append(b"1"))
        expect(second.append(b"2"))
        expect(first.close())
        expect(second.close())
        assert site.read("f") == b"012"

    def test_flush_and_sync_publish(self, site: Site) -> None:
        site.make({"f": b"old"})
        with site.env.new_writable_file(site / "f").value as file:
            expect(file.append(b"a"))
            expect(file.flush())
            expect(file.flush())
            assert site.read("f") == b"a"
            expect(file.append(b"b"))
            expect(file.sync())
            assert site.read("f") == b"ab"
            expect(file.append(b"c"))
        assert site.files() == {"f": b"abc"}

    def test_what_an_open_writer_shows(self, site: Site) -> None:
        site.make({"old": b"old"})
        writers = [site.env.new_writable_file(site / name).value for name in ("old", "new")]
        expected = {"old": b"", "new": b""} if site.can.writes_in_place else {"old": b"old"}
        while_open = site.files()
        for writer in writers:
            expect(writer.append(b"unwanted"))
            expect(writer.abort())
            expect(writer.close())
        assert while_open == site.files() == expected

    def test_abort_keeps_only_what_was_flushed(self, site: Site) -> None:
        site.make({"log": b"old,"})
        for opened in (
            site.env.new_writable_file(site / "new"),
            site.env.new_appendable_file(site / "log"),
        ):
            expect(opened.value.append(b"kept"))
            expect(opened.value.flush())
            expect(opened.value.append(b"lost"))
            expect(opened.value.abort())
        assert site.files() == {"new": b"kept", "log": b"old,kept"}

    def test_an_exception_in_the_block_publishes_nothing(self, site: Site) -> None:
        site.make({"f": b"old"})
        with pytest.raises(KeyError), site.env.new_writable_file(site / "f").value as file:
            expect(file.append(b"half"))
            raise KeyError
        assert site.files() == {"f": b"half" if site.can.writes_in_place else b"old"}

    def test_a_dropped_writer_is_saved(self, site: Site) -> None:
        expect(site.env.new_writable_file(site / "f").value.append(b"data"))
        assert site.files() == {"f": b"data"}

    def test_a_closed_writer_refuses_more(self, site: Site) -> None:
        with site.env.new_writable_file(site / "f").value as file:
            expect(file.append(b"data"))
        for status in (file.append(b"more"), file.flush(), file.sync()):
            expect(status, Code.FAILED_PRECONDITION)
        assert file.tell() == -1
        expect(file.close())
        assert site.files() == {"f": b"data"}

    def test_create_never_replaces(self, site: Site) -> None:
        site.fs.write_whole(site / "f", [b"first"], overwrite=False)
        with pytest.raises(errors.AlreadyExistsError):
            site.fs.write_whole(site / "f", [b"second"], overwrite=False)
        with pytest.raises(errors.AlreadyExistsError):
            site.fs.open_write(site / "f", "create").close()
        assert site.files() == {"f": b"first"}

    def test_of_two_creators_one_wins(self, site: Site) -> None:
        first = site.fs.open_write(site / "f", "create")
        first.write(b"first")
        with pytest.raises(errors.AlreadyExistsError):
            second = site.fs.open_write(site / "f", "create")
            second.write(b"second")
            second.close()
            first.close()
        if site.can.writes_in_place:
            first.close()
        assert site.files() == {"f": b"first" if site.can.writes_in_place else b"second"}

    def test_a_whole_write_that_fails_changes_nothing(self, site: Site) -> None:
        site.make({"old": b"old"})
        for name in ("old", "new"):
            with pytest.raises(ZeroDivisionError):
                site.fs.write_whole(site / name, (bytes(100_000 // n) for n in (1, 0)))
        assert site.files() == {"old": b"old"}

    def test_threads_write_side_by_side(self, site: Site) -> None:
        files = {f"d/e/{n}": _noise(n) for n in range(16)}
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: site.make({name: files[name]}), files))
        assert site.files() == files
