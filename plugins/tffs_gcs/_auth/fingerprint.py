"""A text that stands for an identity in every process, and gives away no secret."""

from __future__ import annotations

import hashlib
import json
import os
import weakref
from typing import Any

from tffs_gcs._auth.credentials import Credentials

_known: weakref.WeakKeyDictionary[Credentials, str] = weakref.WeakKeyDictionary()


def fingerprint(credentials: Credentials) -> str:
    """Equal only for credentials with the same rights. It loads them, and raises as that does."""
    if (known := _known.get(credentials)) is None:
        facts = json.dumps(_facts(credentials.google()), default=str, sort_keys=True)
        known = _known.setdefault(credentials, hashlib.sha256(facts.encode()).hexdigest())
    return known


def _facts(google: Any) -> object:
    if google is None:
        return "anonymous"
    # By name, because a subclass may get its tokens in any way.
    kind = f"{type(google).__module__}.{type(google).__qualname__}"
    host = os.uname().nodename  # Containers that share a disk may each have their own account.
    if kind == "google.oauth2.service_account.Credentials":
        key = google.signer.key_id
        return kind, google.service_account_email, key, google._subject, google.scopes
    if kind == "google.oauth2.credentials.Credentials" and not google.refresh_handler:
        return kind, google.refresh_token or google.token, google.scopes
    if kind == "google.auth.compute_engine.credentials.Credentials":
        return kind, host  # A machine has one account, whose name comes only with a token.
    if kind == "google.auth.impersonated_credentials.Credentials":
        source = _facts(google._source_credentials)
        return kind, source, google.service_account_email, google._target_scopes
    if kind == "google.auth.identity_pool.Credentials" and google.info.get("credential_source"):
        return kind, host, google.info, google.scopes
    return os.urandom(16).hex()  # Nothing tells whose they are, so no other process shares.
