"""The fake in a process of its own, where it does not share a GIL with the client."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from ._messages import RequestRecord
from ._network import NetworkModel
from ._server import Contents


class FakeGcsProcess:
    """Starts a server that lives until `close`, or until this process ends.

    Methods are those of FakeGcsServer, and are thread-safe. They travel over a pipe, so they
    meet neither the request log nor the network model.
    """

    def __init__(
        self,
        *,
        network: NetworkModel | None = None,
        cert: str | os.PathLike[str] | None = None,
        key: str | os.PathLike[str] | None = None,
    ) -> None:
        command = [sys.executable, "-m", "tffs_fakes.gcs", "--controlled"]
        for option, path in (("--cert", cert), ("--key", key)):
            if path is not None:
                command += [option, os.fspath(path)]
        self._lock = threading.Lock()
        # In its own session, Ctrl-C reaches only the parent, which may still have work for it.
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._child.stdin and self._child.stdout
        self._calls, self._results = self._child.stdin, self._child.stdout
        self.pid = self._child.pid
        self.url = self._results.readline().decode().strip()
        if not self.url:
            self.close()
            raise RuntimeError("the fake GCS server did not start: see its standard error")
        self.set_network(network)

    def __enter__(self) -> "FakeGcsProcess":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._results.close()
        with suppress(BrokenPipeError):
            self._calls.close()

    def create_bucket(self, name: str, **settings: object) -> None:
        self._call("create_bucket", name, **settings)

    def put(self, bucket: str, name: str, data: Contents, **attributes: Any) -> int:
        data = bytes(data) if isinstance(data, memoryview) else data
        return cast(int, self._call("put", bucket, name, data, **attributes))

    def put_many(self, bucket: str, objects: Mapping[str, bytes]) -> None:
        self._call("put_many", bucket, dict(objects))

    def put_repeated(self, bucket: str, name: str, piece: bytes, count: int) -> int:
        """Store `piece * count`, in the memory of one piece."""
        return self.put(bucket, name, [bytes(piece)] * count)  # Pickle keeps the pieces shared.

    def get(self, bucket: str, name: str) -> bytes:
        return cast(bytes, self._call("get", bucket, name))

    def resource(self, bucket: str, name: str) -> dict[str, Any]:
        return cast(dict[str, Any], self._call("resource", bucket, name))

    def delete(self, bucket: str, name: str) -> None:
        self._call("delete", bucket, name)

    def names(self, bucket: str) -> list[str]:
        return cast(list[str], self._call("names", bucket))

    def reserve_memory(self, size: int) -> None:
        self._call("reserve_memory", size)

    def set_network(self, network: NetworkModel | None) -> None:
        self._call("set_network", network)

    def take_requests(self) -> list[RequestRecord]:
        """Return the log, without headers or the calls of batches, and clear it."""
        return cast(list[RequestRecord], self._call("take_requests"))

    def _call(self, command: str, /, *arguments: object, **keywords: object) -> object:
        message = pickle.dumps((command, arguments, keywords), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            try:
                self._calls.write(message)
                self._calls.flush()
                result, error = pickle.load(self._results)
            except (EOFError, BrokenPipeError):
                raise RuntimeError("the fake GCS server's process has ended") from None
        if error is not None:
            raise error
        return result
