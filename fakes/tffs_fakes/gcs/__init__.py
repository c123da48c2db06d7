"""A fake Google Cloud Storage: a real HTTP server on loopback. See docs/fake-gcs.md."""

from ._cli import main
from ._faults import Fault, Injection
from ._messages import RequestRecord
from ._network import NetworkModel
from ._process import FakeGcsProcess
from ._quirks import Quirks
from ._server import FakeGcsServer

__all__ = [
    "FakeGcsProcess",
    "FakeGcsServer",
    "Fault",
    "Injection",
    "NetworkModel",
    "Quirks",
    "RequestRecord",
    "main",
]
