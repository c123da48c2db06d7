"""Directories, and moving and copying."""

from __future__ import annotations

import os

import pytest

from tffs import Code, Env, errors
from tffs_fakes.conformance._site import Site, expect

_SIBLINGS = {"run2/f": b"2", "run.txt": b"t", "run-1/f": b"1"}


class TreeTests:
    def test_children_are_bare_names(self, site: Site) -> None:
        site.make({"d/f": b"abc", "d/.hidden": b"", "d/sub/deep": b"", "d/empty": None})
        for path in (site / "d", site / "d/"):
            assert site.env.get_children(path).value == [".hidden", "empty", "f", "sub"]
            expect(site.env.is_directory(path))
        assert site.env.get_children(site / "d/empty").value == []
        entries = dict(site.fs.list_dir(site / "d"))
        assert {name for name, stat in entries.items() if stat.is_directory} == {"empty", "sub"}
        assert entries["f"].length == 3

    def test_recursive_listing(self, site: Site) -> None:
        site.make({"run/f": b"abc", "run/a/b/g": b"d", "run/empty": None, **_SIBLINGS})
        files = [(name, stat.length) for name, stat in site.fs.list_recursive(site / "run")]
        assert sorted(files) == [("a/b/g", 1), ("f", 3)]
        everything = [name for name, _ in site.fs.list_recursive(site / "run", directories=True)]
        assert sorted(everything) == ["a", "a/b", "a/b/g", "empty", "f"]
        assert list(site.fs.list_recursive(site / "run/empty")) == []
        with pytest.raises(errors.NotFoundError):
            list(site.fs.list_recursive(site / "ru"))
        with pytest.raises(errors.NotADirectoryError):
            list(site.fs.list_recursive(site / "run/f"))

    def test_a_wrong_kind_raises_what_python_code_expects(self, site: Site) -> None:
        site.make({"d/f": b""})
        for on_file in (site.fs.open_read, site.fs.delete_file, site.fs.file_size):
            with pytest.raises(errors.IsADirectoryError):
                on_file(site / "d")
        with pytest.raises(errors.NotADirectoryError):
            list(site.fs.list_dir(site / "d/f"))

    @pytest.mark.parametrize("child", ["d/f", "d/sub"])
    def test_delete_dir_keeps_one_that_is_not_empty(self, site: Site, child: str) -> None:
        site.make({child: b"" if child == "d/f" else None})
        expect(site.env.delete_dir(site / "d"), Code.FAILED_PRECONDITION)
        assert site.exists(child)

    def test_delete_recursively_counts_what_it_left(self, site: Site) -> None:
        site.make({"d/f": b"", "d/a/b/g": b"", "d/a/empty": None})
        for code, dirs in [(Code.OK, 0), (Code.NOT_FOUND, 1)]:
            result = site.env.delete_recursively(site / "d")
            expect(result.status, code)
            assert (result.undeleted_files, result.undeleted_dirs) == (0, dirs)
        assert site.env.get_children(site.root).value == []

    def test_a_made_directory_outlives_its_files(self, site: Site) -> None:
        site.make({"d/f": b""})
        expect(site.env.delete_file(site / "d/f"))
        expect(site.env.is_directory(site / "d"))

    def test_a_directory_that_nobody_made(self, site: Site) -> None:
        written = site.env.write_file(site / "a/b/f", b"")
        expect(written, Code.OK if site.can.implicit_parents else Code.NOT_FOUND)
        if written.ok:
            expect(site.env.is_directory(site / "a"))
            unnoticed = site.can.unchecked_create_dir and site.can.vanishing_directories
            expect(site.env.create_dir(site / "a"), Code.OK if unnoticed else Code.ALREADY_EXISTS)
            expect(site.env.delete_file(site / "a/b/f"))
        assert site.exists("a/b") == (written.ok and not site.can.vanishing_directories)

    def test_a_file_onto_a_full_directory(self, site: Site) -> None:
        site.make({"d/f": b"inner"})
        written = site.env.write_file(site / "d", b"outer")
        expect(written, Code.OK if site.can.shared_names else Code.FAILED_PRECONDITION)
        assert site.env.stat(site / "d").value.is_directory != site.can.shared_names
        assert site.files() == {"d/f": b"inner", **({"d": b"outer"} if written.ok else {})}

    def test_a_prefix_of_a_name_is_not_a_directory(self, site: Site) -> None:
        site.make(_SIBLINGS)
        run = site / "run"
        for status in (
            site.env.path_exists(run),
            site.env.get_children(run).status,
            site.env.delete_dir(run),
            site.env.delete_recursively(run).status,
            site.env.rename_file(run, site / "moved"),
        ):
            expect(status, Code.NOT_FOUND)
        with pytest.raises(errors.NotFoundError):
            site.fs.rename_dir(run, site / "moved")
        assert site.files() == _SIBLINGS

    @pytest.mark.parametrize("name", ["run", "run/"])
    def test_deleting_a_tree_spares_its_siblings(self, site: Site, name: str) -> None:
        site.make({"run/f": b"", **_SIBLINGS})
        expect(site.env.delete_recursively(site / name).status)
        assert site.files() == _SIBLINGS
        assert not site.exists("run")


class MovingTests:
    @pytest.mark.parametrize("method", ["copy_file", "rename_file"])
    def test_onto_itself(self, site: Site, method: str) -> None:
        site.make({"d/f": b"data"})
        call = getattr(site.env, method)
        expect(call(site / "d/f", site / "d/f"))
        expect(call(site / "d", site / "d"), Code.FAILED_PRECONDITION)
        expect(call(site / "missing", site / "missing"), Code.NOT_FOUND)
        assert site.files() == {"d/f": b"data"}

    @pytest.mark.parametrize("method", ["copy_file", "rename_file"])
    def test_without_overwrite(self, site: Site, method: str) -> None:
        site.make({"a": b"A", "b": b"B"})
        call = getattr(site.fs, method)
        for target in ("a", "b"):
            with pytest.raises(errors.AlreadyExistsError):
                call(site / "a", site / target, overwrite=False)
        assert site.files() == {"a": b"A", "b": b"B"}
        call(site / "a", site / "c", overwrite=False)
        assert site.read("c") == b"A"
        assert site.exists("a") == (method == "copy_file")

    @pytest.mark.parametrize("method", ["copy_file", "rename_file"])
    def test_a_replaced_target_is_read_afresh(self, site: Site, method: str) -> None:
        site.make({"a": b"A", "b": b"BB"})
        assert site.files() == {"a": b"A", "b": b"BB"}
        call = getattr(site.env, method)
        expect(call(site / "missing", site / "b"), Code.NOT_FOUND)
        assert site.read("b") == b"BB"
        expect(call(site / "a", site / "b"))
        assert site.env.get_file_size(site / "b").value == 1
        assert site.read("b") == b"A"

    def test_a_copy_is_its_own_file(self, site: Site) -> None:
        site.make({"a": b"A"})
        expect(site.env.copy_file(site / "a", site / "b"))
        with site.env.new_appendable_file(site / "b").value as file:
            expect(file.append(b"B"))
        assert site.files() == {"a": b"A", "b": b"AB"}

    def test_between_filesystems(self, site: Site) -> None:
        site.make({"a": b"A"})
        other = "ram://elsewhere"
        if site.root.startswith("ram://"):
            other = Env().get_temp_file_name()
        try:
            expect(site.env.rename_file(site / "a", other), Code.UNIMPLEMENTED)
            expect(site.env.copy_file(site / "a", other))
            expect(site.env.copy_file(other, site / "b"))
        finally:
            if os.path.isfile(other):
                os.unlink(other)
        assert site.files() == {"a": b"A", "b": b"A"}

    @pytest.mark.parametrize("target_exists", [False, True])
    def test_moving_a_tree_spares_its_siblings(self, site: Site, target_exists: bool) -> None:
        site.make({"run/f": b"f", "run/sub/g": b"g", "run/empty": None, **_SIBLINGS})
        if target_exists:
            site.make({"run3": None})
        site.fs.rename_dir(site / "run", site / "run3")
        assert site.files() == {"run3/f": b"f", "run3/sub/g": b"g", **_SIBLINGS}
        assert site.directories() == {"run3", "run3/sub", "run3/empty", "run2", "run-1"}

    def test_moves_of_a_tree_that_change_nothing(self, site: Site) -> None:
        files = {"d/f": b"d", "full/f": b"full", "file": b"file"}
        site.make(files)
        site.fs.rename_dir(site / "d", site / "d")
        for src, dst, error in [
            ("d", "d/inside", errors.InvalidArgumentError),
            ("d", "full", errors.FailedPreconditionError),
            ("d", "file", errors.NotADirectoryError),
            ("file", "new", errors.NotADirectoryError),
        ]:
            with pytest.raises(error):
                site.fs.rename_dir(site / src, site / dst)
        assert site.files() == files
