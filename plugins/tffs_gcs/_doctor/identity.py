"""Says who is signed in, from the credentials alone."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from typing import Any

from tffs.plugin import Finding
from tffs_gcs._api.client import Client

_KIND_OF_MODULE = {
    "google.oauth2.service_account": "a service-account key",
    "google.auth.compute_engine.credentials": "the metadata server",
    "google.auth.impersonated_credentials": "impersonation",
}


def identify(client: Client, path: str) -> Finding:
    """Gets a token, which is when the metadata server and a user's login tell their address."""
    client.retrier.run(path, lambda _: client.credentials.headers())
    google = client.credentials.google()
    if google is None:
        why = (
            "no credentials were found" if client.settings.credentials is None else "as configured"
        )
        return Finding("identity", "info", f"anonymous ({why})", values={"kind": "anonymous"})
    values = {
        "account": _account(google),
        "kind": _kind(google),
        "quota_project": getattr(google, "quota_project_id", None),
    }
    detail = f"{values['account'] or 'an account that has no name here'}, by {values['kind']}"
    if values["quota_project"]:
        detail += f", with quota project {values['quota_project']}"
    return Finding("identity", "info", detail, values=values)


def _kind(google: Any) -> str:
    module = type(google).__module__
    if module == "google.oauth2.credentials":
        return "a user's login" if google.refresh_token else "an access token"
    return _KIND_OF_MODULE.get(module, f"{module}.{type(google).__name__}")


def _account(google: Any) -> str | None:
    name = getattr(google, "service_account_email", None) or getattr(google, "account", None)
    if name:
        return str(name)
    # gcloud's login comes with an ID token. It is only shown, so its signature does not matter.
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        claims = base64.urlsafe_b64decode(google.id_token.split(".")[1] + "==")
        return str(json.loads(claims)["email"])
    return None
