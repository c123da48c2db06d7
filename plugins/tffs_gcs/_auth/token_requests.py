"""The HTTP calls that google-auth makes for tokens, and the search for a metadata server."""

from __future__ import annotations

import functools
import os
import ssl
from typing import Any

from tffs.errors import FailedPreconditionError
from tffs_gcs._api.retry import Transient
from tffs_gcs._http.exchange import NAME_CERTIFICATES

_PROBE_SECONDS = 2.0
_REFRESH_SECONDS = 20.0
_FLAVOR = "Metadata-Flavor"
_METADATA_HOST = "metadata.google.internal"
_METADATA_ADDRESS = "169.254.169.254"


class TokenRequest:
    """google-auth's HTTP callable. It bounds every wait, and keeps no socket for a fork to share.

    An outage is raised as `Transient`, which passes google-auth's own retry loops by.
    """

    def __init__(
        self, proxy: str | None, ca_bundle: str | None, seconds: float = _REFRESH_SECONDS
    ) -> None:
        self._proxy = proxy
        self._ca_bundle = ca_bundle
        self._seconds = seconds

    def __call__(self, url: str, *args: Any, **options: Any) -> Any:
        from google.auth.exceptions import TransportError
        from google.auth.transport.requests import Request

        options["timeout"] = self._seconds
        if _FLAVOR not in (options.get("headers") or {}):  # The metadata server is next door.
            if self._proxy is not None:
                options["proxies"] = {"http": self._proxy, "https": self._proxy}
            if self._ca_bundle is not None:
                options["verify"] = self._ca_bundle
        failed = f"could not get an access token from {url.partition('?')[0]}"
        try:
            response = Request()(url, *args, **options)
        except (TransportError, OSError) as error:
            cause = _first_cause(error)
            # requests raises a plain OSError for a bundle that is not there.
            if cause is error or isinstance(cause, ssl.SSLCertVerificationError):
                raise FailedPreconditionError(f"{failed}: {cause}; {NAME_CERTIFICATES}") from None
            raise Transient(f"{failed}: {cause}") from None
        if response.status in (408, 429) or response.status >= 500:
            raise Transient(f"{failed}: HTTP {response.status}")
        return response


def _first_cause(error: BaseException) -> BaseException:
    """The socket's own error, from under those of the HTTP libraries."""
    while type(error).__module__.startswith(("google.", "requests.", "urllib3.")):
        inner = error.__cause__ or error.__context__
        if inner is None:
            break
        error = inner
    return error


def has_metadata_server() -> bool:
    from google.auth.compute_engine import detect_gce_residency_linux

    if os.environ.get("NO_GCE_CHECK") == "true":
        return False
    address = os.environ.get("GCE_METADATA_IP") or os.environ.get("GCE_METADATA_HOST")
    # On Google's machines the server is there, even while it is slow to start.
    if not address and detect_gce_residency_linux():
        return True
    return _answers(address or _METADATA_ADDRESS)


def has_account() -> bool:
    """False for a metadata server that has no service account, such as Colab's."""
    host = os.environ.get("GCE_METADATA_HOST") or os.environ.get("GCE_METADATA_ROOT")
    url = f"http://{host or _METADATA_HOST}/computeMetadata/v1/instance/service-accounts/default/"
    try:
        reply = TokenRequest(None, None, _PROBE_SECONDS)(
            f"{url}?recursive=true", headers={_FLAVOR: "Google"}
        )
    except Transient:  # It may be slow to start, and an outage must not turn access anonymous.
        return True
    return bool(reply.status != 404)


@functools.cache
def _answers(address: str) -> bool:
    """One try for each process. google-auth would take 12 s to give up, and do so every time."""
    try:
        reply = TokenRequest(None, None, _PROBE_SECONDS)(
            f"http://{address}", headers={_FLAVOR: "Google"}
        )
    except Transient:
        return False
    return bool(reply.headers.get(_FLAVOR) == "Google")
