"""`python -m tffs_fakes.gcs`: the fake as a program of its own."""

import argparse
import ssl
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from ._control import obey_parent
from ._messages import Reply, Request, RequestRecord
from ._network import NetworkModel
from ._server import FakeGcsServer

_NETWORKS = {"none": NetworkModel(), "in-region": NetworkModel.in_region()}
_printing = threading.Lock()


def main(argv: Sequence[str] | None = None) -> int:
    """Print the server's URL as the first line, and serve until interrupted."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.key and not options.cert:
        parser.error("--key needs --cert")
    try:
        server = _start(options)
    except (OSError, OverflowError, ValueError) as error:
        parser.exit(1, f"cannot start the fake GCS server: {error}\n")
    with server, suppress(KeyboardInterrupt):
        with _printing:
            if options.log:
                server._exchanges.on_answer = _print_request
            print(server.url, flush=True)
        if options.controlled:
            obey_parent(server)
        else:
            _serve_for_ever(server)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Serve a fake GCS on 127.0.0.1, from memory.")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument(
        "--bucket", nargs="+", action="extend", default=[], metavar="NAME", help="buckets to make"
    )
    parser.add_argument("--network", choices=_NETWORKS, default="none", help="delays to model")
    parser.add_argument("--log", action="store_true", help="print a line for each request")
    parser.add_argument("--cert", metavar="FILE", help="serve TLS with this PEM certificate")
    parser.add_argument("--key", metavar="FILE", help="the certificate's private key")
    parser.add_argument("--controlled", action="store_true", help=argparse.SUPPRESS)
    return parser


def _start(options: argparse.Namespace) -> FakeGcsServer:
    context = None
    if options.cert:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.cert, options.key)
    network = _NETWORKS[options.network]
    server = FakeGcsServer(network=network, port=options.port, ssl_context=context)
    try:
        for bucket in options.bucket:
            server.create_bucket(bucket)
    except ValueError:
        server.close()
        raise
    return server


def _print_request(request: Request, reply: Reply) -> None:
    """Neither headers nor the query are shown, since they hold tokens and upload ids."""
    sizes = f"in={request.record.bytes_in} out={reply.size}"
    lines = [f"{time.strftime('%H:%M:%S')} {_describe(request.record)} {sizes}\n"]
    lines += [f"    {_describe(call.record)}\n" for call in request.calls]
    encoding = sys.stdout.encoding
    text = "".join(lines).encode(encoding, "backslashreplace").decode(encoding)
    with _printing, suppress(OSError):  # The server outlives the reader of its output.
        print(text, end="", flush=True)


def _describe(record: RequestRecord) -> str:
    name = record.name or record.query.get("prefix", "")
    extent = record.headers.get("range") or record.headers.get("content-range")
    words = record.method, record.kind, record.bucket and f"{record.bucket}/{name}", extent
    text = " ".join(filter(None, words))
    return f"{record.status} " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _serve_for_ever(server: FakeGcsServer) -> None:
    while True:
        time.sleep(1)
        server.requests.clear()  # Nobody can read the log, and it would grow without end.
