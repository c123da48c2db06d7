"""Requests, replies and the records that the log keeps of them."""

import json
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ._data import Piece
from ._errors import GcsError

Body = bytes | bytearray | mmap.mmap
Json = dict[str, Any]

JSON_TYPE = "application/json; charset=UTF-8"
to_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(slots=True)
class RequestRecord:
    """One entry of the request log.

    `status` is 0 until the server has an answer, and stays so if it never acts.
    `bytes_in` and `bytes_out` count body bytes. `calls` holds the calls of a batch.
    """

    kind: str
    method: str
    bucket: str = ""
    name: str = ""
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    status: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    calls: list["RequestRecord"] = field(default_factory=list, repr=False)


class Request:
    """A request being served: its record, and what is too large or private to log."""

    __slots__ = (
        "body",
        "calls",
        "content_id",
        "destination",
        "empty_page",
        "error",
        "headers",
        "kept_fraction",
        "metadata",
        "payload",
        "query",
        "record",
        "target",
        "verb",
        "xml",
    )

    def __init__(self, method: str, target: str, headers: dict[str, str]) -> None:
        self.query: dict[str, str] = {}
        self.record = RequestRecord("unknown", method, "", "", self.query, headers)
        self.target = target
        self.headers = headers
        self.body: Body = b""
        self.xml = False
        # Of a copy, move or rename: the URL's verb, and the bucket and name that follow it.
        self.verb = ""
        self.destination = ("", "")
        # Of an upload: the object's data and the JSON that came with it.
        self.payload: Sequence[Piece] = ()
        self.metadata: Json | None = None
        # Of a batch, and of a call inside one.
        self.calls: Sequence[Request] = ()
        self.content_id = ""
        # Found while parsing, and answered once faults have had their turn.
        self.error: GcsError | None = None
        # Set by faults.
        self.empty_page = False
        self.kept_fraction: float | None = None

    @property
    def token(self) -> str | None:
        return self.headers.get("authorization", "").partition(" ")[2] or None

    def flag(self, parameter: str) -> bool:
        value = self.query.get(parameter, "false").lower()
        if value not in ("true", "false"):
            raise GcsError(400, f"Invalid boolean value for {parameter}: {value!r}")
        return value == "true"

    def number(self, parameter: str) -> int | None:
        text = self.query.get(parameter)
        return None if text is None else parse_number(text, parameter)

    def json(self) -> Json:
        return parse_json(self.body[:])


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: Sequence[Piece] = ()
    # Whether the body is object data, and whether its length is withheld.
    media: bool = False
    chunked: bool = False
    listed_names: int = 0

    @property
    def size(self) -> int:
        return sum(map(len, self.body))


def text_reply(text: str, content_type: str = JSON_TYPE, status: int = 200) -> Reply:
    return Reply(status, {"Content-Type": content_type}, [text.encode()])


def parse_number(value: object, what: str) -> int:
    text = str(value)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise GcsError(400, f"Invalid long value for {what}: {text!r}")
    return int(text)


def parse_json(text: bytes | bytearray) -> Json:
    try:
        value = json.loads(text) if text.strip() else {}
    except ValueError as error:
        raise GcsError(400, f"Parse Error: {error}", "parseError") from None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise GcsError(400, "Parse Error: expected a JSON object", "parseError")
    return value


def parse_head(head: bytes) -> Request:
    """Parse a request line and its headers, which end in CRLF or LF."""
    first, _, block = head.partition(b"\n")
    method, _, rest = first.decode(errors="replace").strip().partition(" ")
    return Request(method, rest.removesuffix(" HTTP/1.1"), parse_headers(block))


def parse_headers(block: bytes) -> dict[str, str]:
    return _parse_headers(block).copy()


@lru_cache(maxsize=64)  # Clients repeat themselves.
def _parse_headers(block: bytes) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in block.decode(errors="replace").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
