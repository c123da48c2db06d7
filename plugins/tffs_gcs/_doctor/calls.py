"""Plain calls. tffs's own would retry or fall back, and so hide what the server did."""

from __future__ import annotations

import json
import os

import google_crc32c

from tffs_gcs._api.names import Name
from tffs_gcs._api.replies import Call
from tffs_gcs._api.resources import Resource, encode_crc

# A server that ignores a range must not get to send all of a user's huge object.
MAX_DOWNLOAD_BYTES = 1 << 20
_TYPE = "application/octet-stream"


def crc_of(data: bytes) -> str:
    return encode_crc(google_crc32c.value(data))


def download(name: Name, byte_range: str | None = None, **query: object) -> Call:
    headers = {} if byte_range is None else {"Range": f"bytes={byte_range}"}
    call = Call("GET", f"/download{name.url}", name.path, {"alt": "media", **query}, headers)
    call.reply, call.max_reply_bytes = "media", MAX_DOWNLOAD_BYTES
    return call


def upload(name: Name, data: bytes, fields: Resource | None = None, **query: object) -> Call:
    boundary = os.urandom(16).hex()
    resource = {"name": name.key, "crc32c": crc_of(data), "contentType": _TYPE, **(fields or {})}
    head = (
        f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
        f"{json.dumps(resource)}\r\n"
        f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
    )
    return Call(
        "POST",
        f"/upload{name.bucket_url}/o",
        name.path,
        {"uploadType": "multipart", **query},
        {"Content-Type": f"multipart/related; boundary={boundary}"},
        head.encode() + data + f"\r\n--{boundary}--".encode(),
        changes=True,
    )


def delete(name: Name, **query: object) -> Call:
    return Call("DELETE", name.url, name.path, query, changes=True)


def post(name: Name, verb: str, body: object = None, **query: object) -> Call:
    """A compose, rewrite or move."""
    headers = {"Content-Type": "application/json"}
    content = b"" if body is None else json.dumps(body).encode()
    return Call("POST", f"{name.url}/{verb}", name.path, query, headers, content, changes=True)


def list_page(directory: Name, **query: object) -> Call:
    query = {"prefix": directory.prefix or None, **query}
    return Call("GET", f"{directory.bucket_url}/o", directory.path, query)
