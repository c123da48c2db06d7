"""Who may do what."""

from ._errors import GcsError
from ._messages import Request
from ._store import Bucket

_READ = frozenset({"objects.get", "objects.list", "folders.get", "folders.list"})
_CREATE = frozenset({"objects.create", "folders.create"})
_USE = _READ | _CREATE | {"objects.delete", "objects.update", "folders.delete", "folders.rename"}
_ROLES = {
    "admin": _USE | {f"buckets.{verb}" for verb in ("get", "list", "create", "update", "delete")},
    "user": _USE,
    "objects": frozenset(p for p in _USE if p.startswith("objects.")),
    "viewer": _READ,
    "creator": _CREATE,
    "reader": frozenset({"objects.get"}),
}


class Access:
    """Open to all until the first grant. Guarded by the service's lock."""

    def __init__(self) -> None:
        self._roles: dict[str, dict[str, str]] = {}  # Token -> name prefix -> role.
        self._revoked: set[str] = set()

    def grant(self, token: str, role: str, prefix: str) -> None:
        if role not in _ROLES:
            raise ValueError(f"unknown role {role!r}: choose from {', '.join(_ROLES)}")
        self._roles.setdefault(token, {})[prefix] = role
        self._revoked.discard(token)

    def revoke(self, token: str) -> None:
        # Its roles stay: a resumable upload outlives the token that started it.
        self._revoked.add(token)

    def authenticate(self, request: Request) -> None:
        """Refuse a bad token, even where an anonymous caller would be served."""
        if not (self._roles or self._revoked):
            return
        token = request.token
        if token in self._revoked or (token and self._roles and token not in self._roles):
            challenge = 'Bearer realm="https://accounts.google.com/", error=invalid_token'
            raise GcsError(401, "Invalid Credentials", headers={"WWW-Authenticate": challenge})

    def allows(self, request: Request, permission: str, bucket: Bucket | None, name: str) -> bool:
        if not self._roles or (bucket and bucket.public and permission in _READ):
            return True
        roles = self._roles.get(request.token or "", {})
        return any(
            name.startswith(prefix) and permission in _ROLES[role] for prefix, role in roles.items()
        )

    def require(self, request: Request, permission: str, bucket: Bucket | None, name: str) -> None:
        if not self.allows(request, permission, bucket, name):
            raise denial(request, permission)


def denial(request: Request, permission: str) -> GcsError:
    message = (
        f"does not have storage.{permission} access to the Google Cloud Storage resource. "
        f"Permission 'storage.{permission}' denied on resource (or it may not exist)."
    )
    if request.token is None:
        return GcsError(401, f"Anonymous caller {message}", "required")
    return GcsError(403, f"The caller {message}")
