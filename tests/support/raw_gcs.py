"""Plain HTTP calls to the fake GCS server, with no client's opinions in between."""

import base64
import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import google_crc32c

BUCKET = "/storage/v1/b/b"
UPLOAD = f"/upload{BUCKET}/o"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def crc32c(data):
    return base64.b64encode(google_crc32c.value(data).to_bytes(4, "big")).decode()


def object_path(name):
    return f"{BUCKET}/o/{quote(name, safe='')}"


def connect(server, timeout=10):
    return http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=timeout)


class RawGcs:
    """Calls on the bucket `b`, each on a new connection. Keywords go into the query."""

    def __init__(self, server, token=None):
        self.server = server
        self.authorization = {"Authorization": f"Bearer {token}"} if token else {}

    def call(self, method, path, body=None, headers=None, **query):
        target = path.removeprefix(self.server.url) + (f"?{urlencode(query)}" if query else "")
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(connect(self.server)) as connection:
            connection.request(method, target, body, self.authorization | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def stat(self, name, **query):
        return self.call("GET", object_path(name), **query)

    def read(self, name, span=None, headers=None, **query):
        headers = (headers or {}) | ({"Range": f"bytes={span}"} if span else {})
        return self.call(
            "GET", f"/download{object_path(name)}", None, headers, alt="media", **query
        )

    def insert(self, name, data=b"data", headers=None, **query):
        return self.call("POST", UPLOAD, data, headers, uploadType="media", name=name, **query)

    def insert_with(self, resource, data=b"data"):
        head = f"--x\r\nContent-Type: application/json\r\n\r\n{json.dumps(resource)}\r\n--x\r\n\r\n"
        headers = {"Content-Type": "multipart/related; boundary=x"}
        body = head.encode() + data + b"\r\n--x--"
        return self.call("POST", UPLOAD, body, headers, uploadType="multipart")

    def delete(self, name, **query):
        return self.call("DELETE", object_path(name), **query)

    def move(self, name, new_name, **query):
        return self.call("POST", f"{object_path(name)}/moveTo/o/{new_name}", **query)

    def compose(self, name, sources, extra=None, **query):
        body = {"sourceObjects": [{"name": source} for source in sources]} | (extra or {})
        return self.call("POST", f"{object_path(name)}/compose", body, **query)

    def list(self, **query):
        return self.call("GET", f"{BUCKET}/o", **query)

    def pages(self, **query):
        pages = [self.list(**query).json]
        while "nextPageToken" in pages[-1]:
            pages.append(self.list(pageToken=pages[-1]["nextPageToken"], **query).json)
        return pages

    def listed(self, **query):
        """The names and the prefixes on all pages."""
        pages = self.pages(**query)
        names = [item["name"] for page in pages for item in page.get("items", [])]
        return names, [prefix for page in pages for prefix in page.get("prefixes", [])]

    def start_resumable(self, name, **query):
        return self.call("POST", UPLOAD, {"name": name}, uploadType="resumable", **query)

    def chunk(self, url, span, data=b"", headers=None):
        return self.call("PUT", url, data, {"Content-Range": f"bytes {span}"} | (headers or {}))

    def batch_delete(self, names, headers=()):
        parts = (
            f"--x\r\nContent-Type: application/http\r\nContent-ID: <{index}>\r\n\r\n"
            f"DELETE {object_path(name)} HTTP/1.1\r\n\r\n\r\n"
            for index, name in enumerate(names)
        )
        headers = {"Content-Type": "multipart/mixed; boundary=x", **dict(headers)}
        return self.call("POST", "/batch/storage/v1", "".join(parts) + "--x--", headers)
