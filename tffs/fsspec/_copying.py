"""Downloads, uploads and copies, of one file or of many at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike, stringify_path

from tffs._base.paths import AnyPath, parent_path, split_scheme
from tffs._ops import tree as _tree
from tffs._ops.transfer import read_chunks
from tffs.errors import NotFoundError
from tffs.fsspec._contents import Contents
from tffs.fsspec._listing import Paths, is_one
from tffs.fsspec._names import Place
from tffs.fsspec._options import WRITE_OPTIONS, Options, check_choice, refuse
from tffs.fsspec._plan import Planner, Step

# Carries one file from a source to a target, and reports its bytes to an fsspec callback.
Carry = Callable[[Place, Place, Any], None]


class _Local(Contents):
    """The local end of a download or an upload."""

    protocol = _scheme = "file"
    _url_schemes = ("local",)

    @classmethod
    def _without_scheme(cls, path: AnyPath) -> str:
        name = super()._without_scheme(os.fsdecode(stringify_path(path)))
        if split_scheme(name)[0]:
            return name
        whole = os.path.abspath(os.path.expanduser(name))
        return whole.rstrip("/") + "/" if name.endswith(("/", "/.")) or name == "." else whole


class Copying(Contents):
    def get_file(
        self,
        rpath: AnyPath,
        lpath: Any = None,
        callback: Any = None,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        """Download one file. It appears only when whole."""
        source, callback = self._locate(rpath, kwargs), callback or DEFAULT_CALLBACK
        if outfile is None and not isfilelike(lpath):
            step = Step(source, _Local()._locate_target(lpath))
            _take(step, _streaming(_Local(), {}), callback, make_directory=True)
            return
        with closing(source.plugin.open_read(source.url)) as reader:
            callback.set_size(reader.size_hint())
            for chunk in read_chunks(reader, callback.relative_update):
                (lpath if outfile is None else outfile).write(chunk)

    def put_file(
        self,
        lpath: AnyPath,
        rpath: AnyPath,
        callback: Any = None,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        step = Step(_Local()._locate(lpath), self._locate_target(rpath, kwargs))
        carry = _streaming(self, {**kwargs, "mode": mode})
        _take(step, carry, callback or DEFAULT_CALLBACK, make_directory=True)

    def cp_file(self, path1: AnyPath, path2: AnyPath, **kwargs: Any) -> None:
        step = Step(self._locate(path1, kwargs), self._locate_target(path2))
        _take(step, _copying(kwargs, False), DEFAULT_CALLBACK, make_directory=True)

    def get(
        self,
        rpath: Paths,
        lpath: Paths,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        steps = Planner(self, _Local(), recursive, maxdepth, kwargs).steps(rpath, lpath)
        self._take_all(steps, _streaming(_Local(), {}), callback, not is_one(lpath), kwargs)

    def put(
        self,
        lpath: Paths,
        rpath: Paths,
        recursive: bool = False,
        callback: Any = None,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        steps = Planner(_Local(), self, recursive, maxdepth, kwargs).steps(lpath, rpath)
        self._take_all(steps, _streaming(self, kwargs), callback, not is_one(rpath), kwargs)

    def copy(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        """`on_error="ignore"`, the default if `recursive`, skips files that have vanished."""
        on_error = on_error or ("ignore" if recursive else "raise")
        check_choice("on_error", on_error, ("raise", "ignore"))
        carry = _copying(kwargs, skip_missing=on_error == "ignore")
        steps = Planner(self, self, recursive, maxdepth, kwargs).steps(path1, path2)
        self._take_all(steps, carry, kwargs.get("callback"), not is_one(path2), kwargs)

    def _take_all(
        self, steps: list[Step], carry: Carry, callback: Any, paired: bool, options: Options
    ) -> None:
        """`paired` says that each source was given its own target."""
        callback = callback or DEFAULT_CALLBACK
        lock = threading.Lock()  # Callbacks are not written for threads.
        files = [step for step in steps if not step.is_directory]
        callback.set_size(len(files))

        def take(step: Step) -> None:
            with lock:
                branch = callback.branched(step.source.name, step.target.name)
            with branch:
                _take(step, carry, branch, make_directory=paired)
            with lock:
                callback.relative_update(1)

        self._in_parallel(take, files, options)
        self._make_empty_directories(steps, options)

    def _make_empty_directories(self, steps: list[Step], options: Options) -> None:
        """Any other directory came with its contents. Of those, only the top gets a marker."""
        parents = {parent_path(step.target.url).rstrip("/") for step in steps}
        empty = [
            s.target for s in steps if s.is_directory and s.target.url.rstrip("/") not in parents
        ]
        self._in_parallel(lambda target: target.plugin.make_dirs(target.url), empty, options)
        top = steps[0].target if steps and steps[0].is_directory else None
        if top and top.plugin.implicit_directories and top not in empty:
            with suppress(FileExistsError):  # fsspec expects it to outlast its files.
                top.plugin.create_dir(top.url)


def _take(step: Step, carry: Carry, callback: Any, make_directory: bool) -> None:
    """Carry one file. If it is a directory after all, fsspec's rule is that this is no error."""
    source, target, _ = step
    try:
        carry(source, target, callback)
    except IsADirectoryError:
        if not source.plugin.is_directory(source.url):
            raise
        if make_directory:
            target.plugin.make_dirs(target.url)


def _streaming(target_fs: Contents, options: Options) -> Carry:
    transaction = target_fs._transaction_to_join()

    def carry(source: Place, target: Place, callback: Any) -> None:
        with closing(source.plugin.open_read(source.url)) as reader:
            size = reader.size_hint()
            callback.set_size(size)
            chunks = read_chunks(reader, callback.relative_update)
            target_fs._store(target, chunks, size, options, transaction)

    return carry


def _copying(options: Options, skip_missing: bool) -> Carry:
    refuse(options, WRITE_OPTIONS, "a copy takes after its source")
    check_choice("mode", options.get("mode", "overwrite"), ("overwrite", "create"))
    overwrite = options.get("mode") != "create"

    def carry(source: Place, target: Place, callback: Any) -> None:
        try:
            before_writing(source, target)
            source.plugin.copy_file(source.url, target.url, overwrite=overwrite)
        except NotFoundError:
            if not skip_missing or _tree.exists(*source):  # Then it is the target's bucket.
                raise

    return carry


def before_writing(source: Place, target: Place) -> None:
    """Make the target's parents, but not for a source that is no file."""
    if not target.plugin.implicit_directories:
        source.plugin.file_size(source.url)
        target.make_parents()
