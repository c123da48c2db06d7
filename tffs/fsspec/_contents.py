"""Opening, reading and writing files."""

from __future__ import annotations

import errno
import functools
import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fsspec.compression import compr
from fsspec.core import get_compression

from tffs._base.os_errors import errno_error
from tffs._base.paths import AnyPath
from tffs._ops import tree as _tree
from tffs._plugins.handles import WriteMode, Writer
from tffs.errors import InvalidArgumentError, OpError
from tffs.fsspec._listing import Listing, Paths, as_list, is_one
from tffs.fsspec._names import ABSENT, Place
from tffs.fsspec._options import WRITE_OPTIONS, Options, check_choice, given, refuse
from tffs.fsspec._reading import ReadFile
from tffs.fsspec._transactions import Transaction, Transactions, deferred_writer
from tffs.fsspec._writing import Codec, TextWriteFile, WriteFile, logging_denials

_WRITE_MODES: dict[str, WriteMode] = {"w": "overwrite", "a": "append", "x": "create"}


class Contents(Listing):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._transactions = Transactions()

    @property
    def transaction(self) -> Transaction:
        return self._transactions.own() or Transaction(self, self._transactions)

    def start_transaction(self) -> Transaction:
        transaction = self.transaction
        transaction.start()
        return transaction

    def _transaction_to_join(self) -> Transaction | None:
        return self._transactions.to_join()

    def open(
        self,
        path: AnyPath,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: object = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Open a file in mode r, w, a or x. A write that fails in `with` publishes nothing."""
        text = {key: kwargs.pop(key) for key in ("encoding", "errors", "newline") if key in kwargs}
        compression = compression and get_compression(self._strip_protocol(path), compression)
        codec = compr[compression] if compression else None
        if _mode_letter(path, mode) == "r":
            file = self._open(path, mode, block_size, **kwargs)
            file = codec(file, mode="r") if codec else file
            return file if "b" in mode else io.TextIOWrapper(file, **text)
        transaction = self._transaction_to_join()
        autocommit = kwargs.pop("autocommit", transaction is None)
        file = self._open(path, mode, block_size, autocommit, codec=codec, **kwargs)
        if transaction and not autocommit:
            transaction.add(file)
        return file if "b" in mode else TextWriteFile(file, **text)

    def _open(
        self,
        path: AnyPath,
        mode: str = "rb",
        block_size: int | str | None = None,
        autocommit: bool = True,
        cache_options: object = None,
        codec: Codec | None = None,
        **kwargs: Any,
    ) -> Any:
        letter = _mode_letter(path, mode)
        if letter == "r":
            plugin, url = self._locate(path, kwargs)
            blocksize = block_size if isinstance(block_size, int) and block_size else self.blocksize
            name, version = self._strip_protocol(path), given(kwargs, ["generation"])
            return ReadFile(self, name, plugin.open_read(url), blocksize, version)
        place, write_mode = self._locate_target(path, kwargs), _WRITE_MODES[letter]
        with logging_denials():
            if write_mode == "create":
                self._refuse_taken(place)
            writer = self._writer(place, write_mode, kwargs, deferred=not autocommit)
            return WriteFile(self, place, write_mode, writer, autocommit=autocommit, codec=codec)

    def _refuse_taken(self, place: Place) -> None:
        """Fail at `open`, as Python does. The writer decides again, atomically, at `close`."""
        with suppress(PermissionError):  # Some may create files but not look at them.
            if _tree.exists(*place):
                self.invalidate_cache(place.url)
                if _tree.exists(*place):
                    raise errno_error(errno.EEXIST, place.url)

    def _writer(
        self, place: Place, mode: WriteMode, options: Options, *, deferred: bool, size: int = 0
    ) -> Writer:
        refuse(options, WRITE_OPTIONS, f"{self._scheme}:// has no such feature")
        if place.url.endswith("/"):
            raise errno_error(errno.EISDIR, place.url)
        if deferred:
            return deferred_writer(place, mode)
        place.make_parents()
        return place.plugin.open_write(place.url, mode)

    def _store(
        self,
        place: Place,
        chunks: Iterable[bytes],
        size: int,
        options: Options,
        transaction: Transaction | None,
    ) -> None:
        """Write a whole file."""
        mode = options.get("mode", "overwrite")
        check_choice("mode", mode, _WRITE_MODES.values())
        plain = mode != "append" and not given(options, WRITE_OPTIONS)
        with logging_denials():
            if plain and transaction is None and not place.url.endswith("/"):
                place.make_parents()
                place.plugin.write_whole(place.url, chunks, size=size, overwrite=mode != "create")
                return
            writer = self._writer(place, mode, options, deferred=bool(transaction), size=size)
        with WriteFile(self, place, mode, writer, autocommit=transaction is None) as file:
            file.writelines(chunks)
        if transaction:
            transaction.add(file)

    def pipe_file(
        self, path: AnyPath, value: Any = None, mode: str = "overwrite", **kwargs: Any
    ) -> None:
        self._pipe_one(path, value, {**kwargs, "mode": mode}, self._transaction_to_join())

    def _pipe_one(
        self, path: AnyPath, value: Any, options: Options, transaction: Transaction | None
    ) -> None:
        value = options.get("data", value)  # gcsfs's name for it.
        data = value if type(value) is bytes else memoryview(value).tobytes()
        place = self._locate_target(path, options)
        if place.url.endswith("/") and not data:  # How gcsfs's users make a directory.
            place.plugin.make_dirs(place.url)
        else:
            self._store(place, [data], len(data), options, transaction)

    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        files = path if isinstance(path, dict) else {path: value}
        transaction = self._transaction_to_join()
        self._in_parallel(lambda p: self._pipe_one(p, files[p], kwargs, transaction), files, kwargs)

    def touch(self, path: AnyPath, truncate: bool = True, **kwargs: Any) -> None:
        if truncate:
            self.pipe_file(path, b"", **kwargs)
        elif self.exists(path):
            raise NotImplementedError(f"{self._url(path)}; cannot change only a file's time")
        else:
            with suppress(FileExistsError):  # What someone else wrote meanwhile stays.
                self.pipe_file(path, b"", "create", **kwargs)

    def cat_file(
        self, path: AnyPath, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        return _read(self._locate(path, kwargs), start, end)

    def cat(
        self, path: Paths, recursive: bool = False, on_error: str = "raise", **kwargs: Any
    ) -> bytes | dict[str, bytes | OpError]:
        check_choice("on_error", on_error, ("raise", "omit", "return"))
        paths = as_list(path)
        start, end = kwargs.get("start"), kwargs.get("end")
        selected = list(self._selected(paths, recursive, kwargs.get("maxdepth"), kwargs))
        if paths and not selected:
            raise self._nothing_at(paths)
        files = {name: place for name, place, stat in selected if not (stat and stat.is_directory)}
        if is_one(path) and list(files) == [self._strip_protocol(path)]:
            return _read(files.popitem()[1], start, end)
        names = sorted(files)
        places = [files[name] for name in names]
        plugin = self._plugin()
        if not start and end is None and all(place.plugin is plugin for place in places):
            results = plugin.read_files([place.url for place in places])
        else:
            read = _tree.returning_errors(functools.partial(_read, start=start, end=end))
            results = self._in_parallel(read, places, kwargs)
        return _sorted_out(dict(zip(names, results, strict=True)), on_error)

    def cat_ranges(
        self,
        paths: list[AnyPath],
        starts: Any,
        ends: Any,
        max_gap: object = None,
        on_error: str = "raise",
        **kwargs: Any,
    ) -> list[bytes | OpError]:
        """Errors are raised, unless `on_error="return"` asks for them among the results."""
        check_choice("on_error", on_error, ("raise", "return"))
        if is_one(paths):
            raise TypeError(f"paths must be a list, not {paths!r}")
        starts, ends = (
            list(bound) if isinstance(bound, Iterable) else [bound] * len(paths)
            for bound in (starts, ends)
        )
        if not len(paths) == len(starts) == len(ends):
            raise InvalidArgumentError("paths, starts and ends must have the same length")

        def read(index: int) -> bytes:
            return self.cat_file(paths[index], starts[index], ends[index], **kwargs)

        call = read if on_error == "raise" else _tree.returning_errors(read)
        return self._in_parallel(call, range(len(paths)), kwargs)


def _mode_letter(path: AnyPath, mode: str) -> str:
    letter = mode.replace("b", "", 1) if "b" in mode else mode.replace("t", "", 1)
    if letter not in ("r", *_WRITE_MODES):
        raise InvalidArgumentError(
            f"{path!s}; cannot open in mode {mode!r}: use r, w, a or x, with b for bytes"
        )
    return letter


def _read(place: Place, start: int | None, end: int | None) -> bytes:
    # Offsets often come from numpy, whose small integer types overflow.
    return place.plugin.read_file(place.url, int(start or 0), None if end is None else int(end))


def _sorted_out(results: dict[str, bytes | OpError], on_error: str) -> dict[str, bytes | OpError]:
    """Apply `on_error`. "omit" leaves out only what is not there, never a denial or an outage."""
    if on_error == "return":
        return results
    omitted = (*ABSENT, IsADirectoryError) if on_error == "omit" else ()
    for result in results.values():
        if isinstance(result, OpError) and not isinstance(result, omitted):
            raise result
    return {name: result for name, result in results.items() if not isinstance(result, OpError)}
