"""MIME multipart bodies, as uploads and batches use them."""

import io
from email.message import Message
from itertools import takewhile

from ._errors import GcsError
from ._messages import Request, parse_headers

_HEAD_LIMIT = 64 << 10


def split_parts(request: Request) -> list[tuple[dict[str, str], memoryview]]:
    """The headers and content of each part. Lines end in CRLF or, as gcsfs has it, in LF."""
    envelope = Message()
    envelope["Content-Type"] = request.headers.get("content-type", "")
    boundary = envelope.get_boundary()
    if not boundary:
        raise GcsError(400, "The Content-Type of a multipart request must name a boundary.")
    body, marker = request.body, b"--" + boundary.encode()
    # The email package's parser would copy the data, and read it line by line.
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
    start = io.BytesIO(message[:_HEAD_LIMIT])
    head = b"".join(takewhile(lambda line: line not in (b"\r\n", b"\n"), start))
    return head.rstrip(b"\r\n"), message[start.tell() :]
