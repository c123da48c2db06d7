"""One rank's part in making a step whole. `checkpoint_store` has the rules that it keeps.

A rank stores its plan, its files and then a receipt for them. Whoever sees every receipt creates
the manifest, exclusively, so ranks never wait for each other. A lone rank needs no receipt.
"""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tffs._base.os_errors import translated
from tffs._base.threads import parallel_map
from tffs._plugins.location import is_directory_name
from tffs._read.checksums import block_crcs, crc_of_blocks
from tffs._training.checkpoint_files import Tree
from tffs._training.checkpoint_format import (
    DISCARDED,
    MERGED_PLANS,
    Attempt,
    Listing,
    Manifest,
    encode_names,
    manifest_name,
    plan,
    receipt,
)
from tffs._training.checkpoint_store import Store
from tffs.errors import (
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnknownError,
)

_MIB = 1 << 20
# How many files up to each size travel at once, within about 150 MiB. A large one fills the link.
_AT_ONCE = {_MIB: 32, 8 * _MIB: 6, 40 * _MIB: 3, math.inf: 1}
# Beside a busy thread each read waits 5 ms for the GIL, so there are few.
_CHUNK_BYTES = 8 * _MIB
_CREATES = 3


class Commit:
    def __init__(self, store: Store, attempt: Attempt, rank: int, ranks: int, tree: Tree) -> None:
        self._store, self._fs = store, store.fs
        self._attempt, self._step = attempt, attempt.step
        self._rank, self._ranks = rank, ranks
        self._tree = tree
        self.directory = store.top.child(attempt.directory)
        self.files: Mapping[str, tuple[int, int]] = {}
        """The size and CRC32C of each file that this rank has stored."""
        self.blocks: dict[str, array[int]] = {}
        """The CRC32C of each block of those files, so that the cache need not read them again."""

    def run(self) -> Listing | None:
        """Gives a listing that shows the step whole, if this rank made it so.

        Raises:
            AlreadyExistsError: another attempt made the step whole.
            AbortedError: this attempt was discarded, or its local files changed.
            UnknownError: the step may be whole.
        """
        self._announce()
        try:
            own = self._upload()
            manifest = own if self._ranks == 1 else self._gather(own)
            if manifest is None or not self._claim(manifest):
                return None
            listing = self._confirm()
        except (FileExistsError, AbortedError):
            with suppress(OpError):  # A later save removes it too.
                self._store.discard(self._attempt, self._store.look(), self._tree.names)
            raise
        if self._ranks > 1:
            with suppress(OpError):  # The records then stay as long as the checkpoint does.
                self._merge_plans(manifest, listing)
        return listing

    def _record_path(self, kind: str) -> str:
        return self._store.path(self._attempt.record(kind))

    def _announce(self) -> None:
        if not self._fs.implicit_directories:
            self._fs.make_dirs(self._store.top.path)
        data = encode_names(self._tree.names, writer=os.urandom(8).hex())
        if not self._create(path := self._record_path(plan(self._rank, self._ranks)), data):
            raise FailedPreconditionError.at(
                path,
                f"another process has saved step {self._step} with this `attempt` and `rank`",
                "give each start of the job a new `attempt`, and each process its own `rank`",
            )

    def _create(self, path: str, data: bytes) -> bool:
        """Create a file exclusively. False if another has the name, or had it a moment ago."""
        try:
            self._fs.write_whole(path, [data], size=len(data), overwrite=False)
        except OpError as error:
            # After a lost reply only the contents tell whose write took effect.
            try:
                return self._fs.read_file(path) == data
            except NotFoundError:
                if isinstance(error, (FileExistsError, AbortedError)):  # S3 aborts one of a race.
                    return False
                raise error from None
            except OpError as doubt:
                if isinstance(error, FileExistsError):
                    cause = f"it exists, but whose it is could not be read: {doubt.cause}"
                    raise UnknownError.at(path, cause, doubt.remedy) from None
                raise error from None
        return True

    def _upload(self) -> Manifest:
        tree, unsent = self._tree, self._tree.sizes
        directories = [name[:-1] for name in tree.names if is_directory_name(name)]
        try:
            if not self._fs.implicit_directories:
                for name in ["", *directories]:
                    self._fs.make_dirs(self.directory.child(name).path)
            for limit, workers in _AT_ONCE.items():
                names = [name for name in unsent if unsent[name] <= limit]
                unsent = {name: size for name, size in unsent.items() if size > limit}
                parallel_map(self._send, names, min(workers, self._fs.concurrency))
            tree.check_unchanged()
            self._make_durable(*(self.directory.child(name).path for name in ["", *tree.names]))
        except NotFoundError:  # A rival that discards this attempt removes its directories.
            tree.check_unchanged()
            listing = self._store.look()
            if not self._is_whole(listing) and not self._is_wanted(listing, self._rank):
                raise self._discarded() from None
            raise
        sizes = tree.sizes.items()
        self.files = {name: (size, crc_of_blocks(self.blocks[name], size)) for name, size in sizes}
        return Manifest(self._attempt, self._rank, self._ranks, self.files, tuple(directories))

    def _send(self, name: str) -> None:
        source, size = self._tree.path(name), self._tree.names[name].size

        def chunks() -> Iterator[bytes]:
            blocks = self.blocks[name] = array("L")
            with translated(source), open(source, "rb") as file:
                for offset in range(0, size, _CHUNK_BYTES):
                    chunk = file.read(min(_CHUNK_BYTES, size - offset))
                    blocks.extend(block_crcs(memoryview(chunk)))
                    yield chunk

        path = self.directory.child(name).path
        try:
            self._fs.write_whole(path, chunks(), size=size)
        except (AbortedError, DataLossError):  # The store dropped the upload, or got wrong bytes.
            self._fs.write_whole(path, chunks(), size=size)

    def _make_durable(self, *paths: str) -> None:
        """After a power cut a disk could hold the manifest but not the files, or neither."""
        for name in filter(None, map(self._fs.local_name, paths)):
            with translated(name):
                descriptor = os.open(name, os.O_RDONLY)
                try:
                    with suppress(InvalidArgumentError), translated(name):  # Not all can sync.
                        os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _is_whole(self, listing: Listing) -> bool:
        """Whether another rank has made the step whole. Raises if another attempt has."""
        holder = self._store.holder(self._step, listing)
        if holder is not None and holder != self._attempt:
            raise self._store.taken(self._step)
        return holder is not None

    def _is_wanted(self, listing: Listing, rank: int) -> bool:
        kinds = listing.kinds(self._attempt)
        return plan(rank, self._ranks) in kinds and DISCARDED not in kinds

    def _discarded(self) -> OpError:
        return AbortedError.at(
            self._store.top.path,
            f"another job, having saved a later step, removed step {self._step} as a leftover",
            "let only one job at a time save to this URL",
        )

    def _gather(self, own: Manifest) -> Manifest | None:
        """The manifest of all ranks, or None if it falls to another rank to create it."""
        ranks = range(self._ranks)
        receipts = [receipt(rank, self._ranks) for rank in ranks]
        self._fs.write_whole(self._record_path(receipts[self._rank]), [own.encode()])
        # Another rank may commit and merge the records during the first look. The second sees it.
        for _ in range(2):
            listing = self._store.look()
            if self._is_whole(listing):
                return None
            if not self._is_wanted(listing, self._rank):
                continue
            kinds = listing.kinds(self._attempt)
            expected = {*receipts, *(plan(rank, self._ranks) for rank in ranks)}
            if strange := kinds - expected - {MERGED_PLANS}:
                path = self._record_path(min(strange))
                raise InvalidArgumentError.at(path, f"this rank was given ranks={self._ranks}")
            if not expected <= kinds:
                return None
            with suppress(NotFoundError):
                return self._merged(parallel_map(self._receipt, receipts, self._fs.concurrency))
        raise self._discarded()

    def _receipt(self, kind: str) -> Manifest:
        path = self._record_path(kind)
        return Manifest.decode(self._fs.read_file(path), path, self._step)

    def _merged(self, receipts: list[Manifest]) -> Manifest:
        files: dict[str, tuple[int, int]] = {}
        directories = {name for part in receipts for name in part.directories}
        for part in receipts:
            for name, file in part.files.items():
                if files.setdefault(name, file) != file or name in directories:
                    raise InvalidArgumentError.at(
                        self.directory.child(name).path,
                        f"rank {part.rank} and another saved different things under this name",
                        "put the rank in the name, or let one rank save it",
                    )
        return Manifest(self._attempt, self._rank, self._ranks, files, tuple(directories))

    def _claim(self, manifest: Manifest) -> bool:
        """Create the manifest. False if another rank was first."""
        for _ in range(_CREATES):
            if self._create(self._store.path(manifest_name(self._step)), manifest.encode()):
                return True
            if self._is_whole(listing := self._store.look()):
                return False
            self._store.delete_manifest(self._step, listing)  # That of a discarded attempt.
        raise self._store.taken(self._step)

    def _confirm(self) -> Listing:
        path = self._store.path(manifest_name(self._step))
        try:
            self._make_durable(self._record_path(plan(0, self._ranks)), path, self._store.top.path)
            listing = self._store.look()
            if self._is_wanted(listing, 0) and self._step in listing.manifests:
                return listing
            if self._store.holder(self._step, listing) in (self._attempt, None):
                self._store.delete_manifest(self._step, listing)
        except NotFoundError:
            pass
        except OpError as error:
            cause = f"step {self._step} is stored, but could not be confirmed: {error}"
            raise UnknownError.at(path, cause) from None
        raise self._discarded()

    def _merge_plans(self, manifest: Manifest, listing: Listing) -> None:
        """Leave two records instead of two for each rank, so that listing a run stays quick."""
        self._fs.write_whole(self._record_path(MERGED_PLANS), [encode_names(manifest.names)])
        kinds = listing.kinds(self._attempt) - {plan(0, self._ranks)}
        self._store.delete_files(map(self._attempt.record, kinds))
