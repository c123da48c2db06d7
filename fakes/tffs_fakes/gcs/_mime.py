"""MIME multipart bodies, as uploads and batches use them."""

import re

from ._errors import GcsError
from ._messages import Request, parse_headers

_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_BLANK_LINE = re.compile(rb"(?:\A|\r?\n)\r?\n")
_HEAD_LIMIT = 64 << 10


def split_parts(request: Request) -> list[tuple[dict[str, str], memoryview]]:
    """The headers and content of each part. Lines end in CRLF or, as gcsfs has it, in LF."""
    match = _BOUNDARY.search(request.headers.get("content-type", ""))
    if not match:
        raise GcsError(400, "The Content-Type of a multipart request must name a boundary.")
    body, marker = request.body, b"--" + (match[1] or match[2]).encode()
    at = body.find(marker, 0)
    start = at + len(marker)
    newline = b"\r\n" if body[start : start + 1] == b"\r" else b"\n"
    parts = []
    while at >= 0 and body[start : start + 2] != b"--":
        at = body.find(newline + marker, start)
        head, content = split_head(memoryview(body)[start + len(newline) : max(at, 0)])
        parts.append((parse_headers(head), content))
        start = at + len(newline) + len(marker)
    if at < 0:
        raise GcsError(400, "The multipart body has no closing boundary.")
    return parts


def split_head(message: memoryview) -> tuple[bytes, memoryview]:
    """What comes before the first blank line, and what comes after it."""
    blank = _BLANK_LINE.search(message[:_HEAD_LIMIT])
    if blank is None:
        return bytes(message), message[:0]
    return bytes(message[: blank.start()]), message[blank.end() :]
