"""What `FileSystem.write_transfer` is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator


class Transfer(ABC):
    """One file on its way to a store."""

    size: int
    """The expected length."""

    key: str | None = None
    """32 hex digits that are the same for each try to copy this version to this place.

    It is set only if the copy is to be resumable. The store then keeps what it has received when
    the write is interrupted or the connection is lost, and discards it after any other error.
    """

    @abstractmethod
    def chunks(self, held: Iterable[bytes] = ()) -> Iterator[bytes]:
        """The contents that follow `held`, which are the bytes kept from an earlier try.

        It may be called again, to start over. Publish nothing before the iterator has ended.

        Raises:
            AbortedError: the source changed while it was read.
            DataLossError: `held` is not how the source begins.
        """

    @abstractmethod
    def stored(self, count: int) -> None:
        """Report that the store has taken `count` more bytes. Any thread may call it."""

    @abstractmethod
    def load_note(self) -> str | None:
        """What an earlier try with this `key` last saved."""

    @abstractmethod
    def save_note(self, note: str | None) -> None:
        """Keep what a later try needs, such as an upload's id, where only this user can read it.

        None removes the note, as the end of a successful copy does.
        """

    def counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """`chunks`, each reported as stored once the next is asked for."""
        for chunk in chunks:
            yield chunk
            self.stored(len(chunk))
