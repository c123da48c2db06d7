"""A fake GCS, and client processes that can reach nothing else."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tffs_fakes import FakeGcsProcess

_SETTINGS = ("GCS", "GCE_", "GOOGLE_", "TFFS_", "FSSPEC_", "TENSORSTORE_", "DEFAULT_GCSFS_")


@dataclass
class Stage:
    server: FakeGcsProcess
    environment: dict[str, str]

    def start(self, module: str, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            cwd=Path(__file__).parent.parent,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )


@contextmanager
def open_stage(*, tls: bool = False) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as directory, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Never listening, so it refuses every connection.
        ca, cert = _certificates(Path(directory)) if tls else (None, None)
        with FakeGcsProcess(cert=cert, key=cert) as server:
            environment = _guarded(server.url, f"127.0.0.1:{closed.getsockname()[1]}", directory)
            if ca:
                environment.update(REQUESTS_CA_BUNDLE=str(ca), SSL_CERT_FILE=str(ca))
            yield Stage(server, environment)


def _certificates(directory: Path) -> tuple[Path, Path]:
    import trustme

    authority = trustme.CA()
    ca, cert = directory / "ca.pem", directory / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert)
    return ca, cert


def _guarded(url: str, closed: str, directory: str) -> dict[str, str]:
    """The environment without the user's settings, where a search for credentials leads nowhere."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_SETTINGS) and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "STORAGE_EMULATOR_HOST": url,
        "TENSORSTORE_GCS_HTTP_URL": url,
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "benchmark",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": closed,
        "GCE_METADATA_IP": closed,
        "GCE_METADATA_ROOT": closed,
        "http_proxy": f"http://{closed}",
        "https_proxy": f"http://{closed}",
        "no_proxy": "127.0.0.1",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # Else gcsfs speaks gRPC.
        "DO_NOT_TRACK": "1",  # Else its telemetry probes the metadata address.
        "CLOUDSDK_CONFIG": directory,
        "FSSPEC_CONFIG_DIR": directory,
        "TMPDIR": directory,
    }
