"""`python -m tffs_fakes.gcs`: the fake as a program of its own."""

import argparse
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress

from ._control import obey_parent
from ._network import NetworkModel
from ._server import FakeGcsServer

_NETWORKS = {"none": NetworkModel(), "in-region": NetworkModel.in_region()}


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


def _serve_for_ever(server: FakeGcsServer) -> None:
    while True:
        time.sleep(1)
        server.requests.clear()  # Nobody can read the log, and it would grow without end.
