"""A token endpoint and a metadata server on loopback, whose tokens a fake GCS accepts."""

import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

EMAIL = "robot@example.invalid"


@functools.cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


class TokenStub:
    """`replies` holds `(status, body)` pairs, which are given out before any more tokens."""

    def __init__(self, gcs, ssl_context=None):
        self.tokens, self.forms, self.paths, self.replies = [], [], [], []
        self.lifetime = 3600
        self.silent = False
        self.has_account = True
        self.is_holding = threading.Event()
        self._gcs = gcs
        self._closing = threading.Event()
        gcs.grant("nobody's")  # From the first grant on, the server wants a token.
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.stub = self
        if ssl_context:
            self._http.socket = ssl_context.wrap_socket(self._http.socket, server_side=True)
        self.address = f"127.0.0.1:{self._http.server_port}"
        self.url = f"{'https' if ssl_context else 'http'}://{self.address}/token"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def key(self):
        return {
            "type": "service_account",
            "project_id": "key-project",
            "client_email": EMAIL,
            "private_key": _private_key(),
            "token_uri": self.url,
        }

    def user(self):
        return {
            "type": "authorized_user",
            "client_id": "client",
            "client_secret": "secret-of-client",
            "refresh_token": "secret-refresh",
            "token_uri": self.url,
        }

    def as_metadata_server(self):
        """The variables for a process that is to find this stub by itself."""
        host = self.address
        return {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host, "NO_GCE_CHECK": None}

    def answer(self, path, form):
        self.paths.append(path)
        if self.silent:
            self.is_holding.set()
            self._closing.wait()
            return None
        if path == "/":
            return 200, ""
        if path.endswith("project/project-id"):
            return 200, "metadata-project"
        if not self.has_account:
            return 404, "Not Found"
        if not path.endswith("/token"):
            return 200, {"email": EMAIL, "scopes": []}
        self.forms.append(form)
        if self.replies:
            return self.replies.pop(0)
        token = f"secret-token-{len(self.tokens)}"
        self.tokens.append(token)
        self._gcs.grant(token)
        return 200, {"access_token": token, "expires_in": self.lifetime}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        reply = self.server.stub.answer(self.path.partition("?")[0], dict(parse_qsl(form)))
        if reply is None:
            return
        status, body = reply
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_text else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Metadata-Flavor", "Google")
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *args):
        pass
