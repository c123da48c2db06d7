"""A loopback proxy in front of a fake GCS, which lets a test change requests and replies."""

import dataclasses
import http.client
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlencode

_FRAMING = ("content-length", "transfer-encoding", "connection")


@dataclasses.dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def is_download(self):
        return self.query.get("alt") == "media"

    @property
    def is_listing(self):
        return self.method == "GET" and self.path.endswith("/o")


@dataclasses.dataclass
class Reply:
    status: int
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""

    def edit_json(self, edit):
        if self.status == 200:
            content = json.loads(self.body)
            edit(content)
            self.body = json.dumps(content).encode()


class TamperingProxy(ThreadingHTTPServer):
    """`tamper(request, forward)` returns the reply. Header names are in lower case."""

    request_queue_size = 128

    def __init__(self, server, tamper):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tamper = tamper
        self._origin = server.url
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A client may leave early.
            super().handle_error(request, client_address)

    def forward(self, request):
        connection = http.client.HTTPConnection(self._origin.removeprefix("http://"))
        target = f"{request.path}?{urlencode(request.query, quote_via=quote)}"
        try:
            connection.request(request.method, target, request.body, request.headers)
            response = connection.getresponse()
            headers = _unframed(response.headers)
            if "location" in headers:
                headers["location"] = headers["location"].replace(self._origin, self.url)
            return Reply(response.status, headers, response.read())
        finally:
            connection.close()


def _unframed(headers):
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pairs = dict(parse_qsl(query, keep_blank_values=True))
        request = Request(self.command, path, pairs, _unframed(self.headers), body)
        reply = self.server.tamper(request, self.server.forward)
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "content-length": len(reply.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *args):
        pass
