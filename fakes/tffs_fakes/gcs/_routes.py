"""From a method and URL to the kind of call, its bucket and its name."""

from urllib.parse import unquote

from ._errors import GcsError
from ._messages import Request

# Keyed by the method and the path below /storage/v1/b, with * for each name in it.
_JSON_KINDS = {
    ("GET", ""): "bucket_list",
    ("POST", ""): "bucket_create",
    ("GET", "*"): "bucket_get",
    ("PATCH", "*"): "bucket_patch",
    ("DELETE", "*"): "bucket_delete",
    ("GET", "*/storageLayout"): "layout",
    ("GET", "*/o"): "list",
    ("GET", "*/o/*"): "stat",
    ("PATCH", "*/o/*"): "patch",
    ("PUT", "*/o/*"): "patch",
    ("DELETE", "*/o/*"): "delete",
    ("POST", "*/o/*/compose"): "compose",
    ("POST", "*/o/*/rewriteTo/b/*/o/*"): "rewrite",
    ("POST", "*/o/*/copyTo/b/*/o/*"): "rewrite",
    ("POST", "*/o/*/moveTo/o/*"): "move",
    ("GET", "*/folders"): "folder_list",
    ("POST", "*/folders"): "folder_create",
    ("GET", "*/folders/*"): "folder_get",
    ("DELETE", "*/folders/*"): "folder_delete",
    ("POST", "*/folders/*/deleteRecursive"): "folder_delete",
    ("POST", "*/folders/*/renameTo/folders/*"): "folder_rename",
    ("GET", "*/operations/*"): "operation",
}
_NAME_POSITIONS = (0, 2, 5, 7)
_XML_KINDS = {"GET": "read", "HEAD": "stat", "PUT": "insert", "DELETE": "delete"}
_XML_PART_KINDS = {"PUT": "part", "POST": "parts_finish", "DELETE": "parts_abort"}
KINDS = frozenset(
    {*_JSON_KINDS.values(), *_XML_KINDS.values(), *_XML_PART_KINDS.values()}
    | {"resumable_start", "resumable_chunk", "resumable_status", "resumable_cancel"}
    | {"parts_start", "batch", "unknown"}
)


def route(request: Request) -> None:
    """Fill in what the request's head says. A call that is not recognised stays "unknown"."""
    target = request.target
    if not target.startswith("/"):
        target = request.target = "/" + target.partition("://")[2].partition("/")[2]
    path, _, query = target.partition("?")
    try:
        for pair in query.split("&") if query else ():
            key, _, value = pair.replace("+", " ").partition("=")
            request.query[_decode(key)] = _decode(value)
        _route_path(request, path)
    except UnicodeDecodeError:
        request.error = GcsError(400, "The URL is not valid UTF-8.")


def _decode(text: str) -> str:
    text = text.replace("%2F", "/")  # Most names need no more, and unquote is slow.
    return unquote(text, errors="strict") if "%" in text else text


def _route_path(request: Request, path: str) -> None:
    front, is_json, rest = path.partition("/storage/v1")
    if not is_json or front not in ("", "/download", "/upload", "/batch"):
        _route_xml(request, path)
    elif front == "/batch":
        if request.record.method == "POST" and not rest.strip("/"):
            request.record.kind = "batch"
    elif rest == "/b" or rest.startswith("/b/"):
        _route_json(request, front, rest[3:].removesuffix("/"))


def _route_json(request: Request, front: str, path: str) -> None:
    record, segments = request.record, path.split("/") if path else []
    names = []
    for at in _NAME_POSITIONS:
        if at >= len(segments):
            break
        names.append(_decode(segments[at]))
        segments[at] = "*"
    shape = "/".join(segments)
    record.bucket, record.name = [*names, "", ""][:2]
    if front == "/upload":
        if shape == "*/o":
            record.kind = _upload_kind(request)
        return
    kind = _JSON_KINDS.get((record.method, shape), "unknown")
    if kind == "stat" and request.query.get("alt") == "media":
        kind = "read"
    if not front or kind == "read":
        record.kind = kind
    if len(segments) > 3:
        request.verb = segments[3]
        request.destination = (names[2] if len(names) > 3 else record.bucket, names[-1])


def _upload_kind(request: Request) -> str:
    method = request.record.method
    if "upload_id" in request.query and method == "DELETE":
        return "resumable_cancel"
    if method not in ("POST", "PUT"):
        return "unknown"
    if "upload_id" in request.query:
        is_query = request.headers.get("content-range") == "bytes */*"
        return "resumable_status" if is_query else "resumable_chunk"
    return "resumable_start" if request.query.get("uploadType") == "resumable" else "insert"


def _route_xml(request: Request, path: str) -> None:
    record, query = request.record, request.query
    request.xml = True
    record.bucket, record.name = _split_xml_path(path)
    source = request.headers.get("x-goog-copy-source")
    if not record.name:
        if record.bucket and record.method == "GET" and "uploads" not in query:
            record.kind = "list"
    elif "uploadId" in query:
        record.kind = _XML_PART_KINDS.get(record.method, "unknown")
    elif "uploads" in query:
        record.kind = "parts_start" if record.method == "POST" else "unknown"
    elif source and record.method == "PUT":
        record.kind, request.destination = "rewrite", (record.bucket, record.name)
        record.bucket, record.name = _split_xml_path(source)
    elif "acl" not in query and "compose" not in query:
        record.kind = _XML_KINDS.get(record.method, "unknown")


def _split_xml_path(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("/").partition("/")
    return _decode(bucket), _decode(name)
