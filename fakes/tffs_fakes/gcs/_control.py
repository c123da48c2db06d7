"""The child's end of FakeGcsProcess: pickled calls on standard input, results on output."""

import gc
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ._messages import RequestRecord
from ._server import FakeGcsServer


def obey_parent(server: FakeGcsServer) -> None:
    """Serve calls until the parent closes the pipe or dies."""
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    commands = _commands(server)
    outcome: tuple[object, Exception | None]
    while True:
        try:
            name, arguments, keywords = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            outcome = commands[name](*arguments, **keywords), None
        except (KeyError, TypeError, ValueError) as error:
            outcome = None, error
        pickle.dump(outcome, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


def _commands(server: FakeGcsServer) -> dict[str, Callable[..., Any]]:
    def put_many(bucket: str, objects: dict[str, bytes]) -> None:
        for name, data in objects.items():
            server.put(bucket, name, data)
        gc.freeze()  # Or each full collection would walk them all, in the middle of a race.

    def take_requests() -> list[RequestRecord]:
        taken = server.requests[:]
        del server.requests[: len(taken)]
        return [replace(record, headers={}, calls=[]) for record in taken]

    return {
        "create_bucket": server.create_bucket,
        "put": server.put,
        "put_many": put_many,
        "get": server.get,
        "resource": server.resource,
        "delete": server.delete,
        "names": server.names,
        "reserve_memory": server.reserve_memory,
        "set_network": lambda network: setattr(server, "network", network),
        "take_requests": take_requests,
    }


def _exit_with_parent(parent: int) -> None:
    # The pipe alone would not tell: a fork of the parent keeps it open.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
