"""Finds credentials on first use, and keeps their token fresh for all threads."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping
from typing import Any

from tffs._fork import ForkAware
from tffs.errors import InvalidArgumentError, UnauthenticatedError
from tffs_gcs._retry import Transient

LOG_IN = (
    "log in with `gcloud auth application-default login`, "
    "or set GOOGLE_APPLICATION_CREDENTIALS to a key file"
)
_PROBE_SECONDS = 2.0
_REFRESH_SECONDS = 20.0


class _NoMetadataServer(Exception):
    pass


class Credentials(ForkAware):
    """`source` is any form of gcsfs's `token`. Google's libraries load only if it needs them."""

    def __init__(self, source: object, access: str) -> None:
        self._source = _checked(source)
        self._scopes = [f"https://www.googleapis.com/auth/devstorage.{access}"]
        if access == "full_control":  # Signing URLs through IAM needs the wider scope.
            self._scopes.append("https://www.googleapis.com/auth/cloud-platform")
        self._google: Any = None
        self._loaded = source == "anon"
        self._rejected: str | None = None
        self._project: str | None = None
        self._after_fork()
        self._watch_forks()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()  # Held while loading or refreshing, so one thread does.

    @property
    def anonymous(self) -> bool:
        return self._loaded and self._google is None

    def advice(self) -> str:
        """What to tell a caller who was refused."""
        if not self.anonymous:
            return ""
        if self._source == "anon":
            return f"; access is anonymous as configured, but this needs credentials: {LOG_IN}"
        return f"; no credentials were found, so access was anonymous: {LOG_IN}"

    def google(self) -> Any:
        """The google-auth credentials, or None if anonymous."""
        if not self._loaded:
            with self._lock:
                if not self._loaded:
                    self._google = self._load()
                    self._loaded = True
        return self._google

    def project(self) -> str | None:
        google = self.google()
        of_key = getattr(google, "project_id", None) or getattr(google, "quota_project_id", None)
        return self._project or of_key or os.environ.get("GOOGLE_CLOUD_PROJECT")

    def headers(self) -> dict[str, str]:
        google = self.google()
        headers: dict[str, str] = {}
        if google is not None:
            with self._lock:
                if not google.valid or google.token == self._rejected:
                    self._refresh(google)
                google.apply(headers)
        return headers

    def reject(self, authorization: str) -> bool:
        """Note that the server refused a token. Says whether a new one may be had."""
        google = self._google
        if google is None or not _can_refresh(google):
            return False
        with self._lock:  # Threads that were refused the same token share one refresh.
            if authorization.removeprefix("Bearer ") == google.token:
                self._rejected = google.token
        return True

    def _refresh(self, google: Any) -> None:
        from google.auth import exceptions

        try:
            google.refresh(_request_with(_REFRESH_SECONDS))
        except exceptions.GoogleAuthError as error:
            cause = f"could not get an access token: {error}"
            unreachable = (
                isinstance(e, exceptions.TransportError) for e in (error, error.__cause__)
            )
            if error.retryable or any(unreachable):
                raise Transient(cause) from None
            raise UnauthenticatedError(f"{cause}; {LOG_IN}") from None
        self._rejected = None

    def _load(self) -> Any:
        from google.auth import compute_engine, credentials, exceptions

        source = self._source
        try:
            if isinstance(source, credentials.AnonymousCredentials):
                return None
            if isinstance(source, credentials.Credentials):
                return credentials.with_scopes_if_required(source, self._scopes)
            if source is None or source == "google_default":
                return self._load_default()
            if source == "cloud":
                return compute_engine.Credentials()
            if isinstance(source, Mapping):
                return _from_json(source, self._scopes)
            if _is_path(source):
                with open(os.path.expanduser(source), "rb") as file:
                    return _from_json(json.load(file), self._scopes)
            return _from_token(source)
        except (exceptions.GoogleAuthError, OSError, ValueError) as error:
            raise UnauthenticatedError(f"could not load credentials: {error}") from None

    def _load_default(self) -> Any:
        import google.auth
        from google.auth import compute_engine, exceptions

        # On Google's machines the metadata server is there, even while it is slow to start.
        patient = compute_engine.detect_gce_residency_linux()
        try:
            found, self._project = google.auth.default(
                self._scopes, _request_with(_REFRESH_SECONDS) if patient else _hasty_probe()
            )
        except (_NoMetadataServer, exceptions.DefaultCredentialsError):
            if _default_file_is_named():  # Broken credentials must not turn into anonymous ones.
                raise
            if self._source is not None:
                raise UnauthenticatedError(f"no credentials were found; {LOG_IN}") from None
            return None
        return found


def _checked(source: object) -> Any:
    if source in ("cache", "browser"):
        raise InvalidArgumentError(f"token={source!r} is not supported; {LOG_IN}")
    if isinstance(source, str) and source.lstrip().startswith("{"):
        try:
            return json.loads(source)
        except ValueError as error:
            raise InvalidArgumentError(f"the credentials are not valid JSON: {error}") from None
    if source is None or isinstance(source, str | Mapping | os.PathLike):
        return source
    if not hasattr(source, "before_request"):
        raise InvalidArgumentError(f"a {type(source).__name__} cannot serve as credentials")
    return source


def _is_path(source: Any) -> bool:
    return not isinstance(source, str) or source.endswith(".json") or os.path.exists(source)


def _default_file_is_named() -> bool:
    from google.auth import _cloud_sdk

    return bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")) or os.path.isfile(
        _cloud_sdk.get_application_default_credentials_path()
    )


def _from_json(info: Mapping[str, Any], scopes: list[str]) -> Any:
    from google.oauth2 import credentials, service_account

    if "private_key" in info:
        return service_account.Credentials.from_service_account_info(info, scopes=scopes)
    if "refresh_token" in info:
        user = credentials.Credentials.from_authorized_user_info(info)
        return user.with_token_uri(info["token_uri"]) if "token_uri" in info else user
    raise ValueError(
        "the JSON is neither a service-account key nor user credentials; "
        "for other kinds set GOOGLE_APPLICATION_CREDENTIALS, or pass a google-auth object"
    )


def _from_token(text: str) -> Any:
    from google.oauth2 import credentials

    token = text.strip().removeprefix("Bearer ")
    if not token or not token.isascii() or not token.isprintable() or " " in token:
        raise ValueError("the token is neither a file that exists nor an access token")
    return credentials.Credentials(token)


def _can_refresh(google: Any) -> bool:
    """False for a bare access token."""
    return bool(getattr(google, "refresh_token", True) or getattr(google, "refresh_handler", None))


def _request_with(seconds: float) -> Any:
    """google-auth's HTTP callable, with a bound on every wait and no socket kept for a fork."""
    from google.auth.transport.requests import Request

    def request(*args: Any, **kwargs: Any) -> Any:
        return Request()(*args, **{**kwargs, "timeout": seconds})

    return request


def _hasty_probe() -> Any:
    """Tries the metadata server once. google-auth would take 12 s to give up on it."""
    from google.auth import exceptions

    request = _request_with(_PROBE_SECONDS)
    answered = False

    def probe(*args: Any, **kwargs: Any) -> Any:
        nonlocal answered
        try:
            response = request(*args, **kwargs)
        except exceptions.TransportError:
            if answered or _default_file_is_named():
                raise
            raise _NoMetadataServer from None
        answered = True
        return response

    return probe
