"""The framing of batch requests and replies."""

import gzip
import secrets

from ._errors import GcsError
from ._http import format_head
from ._messages import Reply, Request, parse_head
from ._mime import split_head, split_parts
from ._routes import route

_MAX_CALLS = 100
_MAX_BYTES = 10 << 20
_MEDIA_KINDS = ("read", "insert", "batch", "resumable_start", "resumable_chunk")


def unpack(request: Request) -> None:
    if len(request.body) >= _MAX_BYTES:
        raise GcsError(400, "A batch must be smaller than 10 MiB.")
    parts = split_parts(request)
    if not 1 <= len(parts) <= _MAX_CALLS:
        raise GcsError(400, f"A batch holds 1 to {_MAX_CALLS} calls, not {len(parts)}.")
    request.calls = [_call(request, headers, content) for headers, content in parts]
    request.record.calls = [call.record for call in request.calls]


def pack(request: Request, replies: list[Reply], *, compress: bool) -> Reply:
    boundary = f"batch_{secrets.token_hex(12)}"
    pieces: list[bytes | memoryview] = []
    for call, reply in zip(request.calls, replies, strict=True):
        label = f"Content-ID: <response-{call.content_id}>\r\n" if call.content_id else ""
        head = format_head(reply, f"Content-Length: {reply.size}\r\n")
        opening = f"--{boundary}\r\nContent-Type: application/http\r\n{label}\r\n{head}"
        pieces += [opening.encode(), *reply.body, b"\r\n"]
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
    if compress and "gzip" in request.headers.get("accept-encoding", ""):
        return Reply(200, headers | {"Content-Encoding": "gzip"}, [gzip.compress(body)])
    return Reply(200, headers, [body])


def _call(batch: Request, part_headers: dict[str, str], content: memoryview) -> Request:
    head, body = split_head(content)
    call = parse_head(head)
    call.body = bytes(body)
    call.record.bytes_in = len(body)
    call.content_id = part_headers.get("content-id", "").strip("<>")
    for header, value in batch.headers.items():
        if not header.startswith("content-"):
            call.headers.setdefault(header, value)
    call.query.update(batch.query)
    route(call)
    if call.xml or call.record.kind in _MEDIA_KINDS:
        call.xml, call.error = False, GcsError(400, "This call cannot be part of a batch.")
    return call
