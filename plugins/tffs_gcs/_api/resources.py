"""GCS's object resources and checksums, in tffs's terms."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, TypeAlias

from tffs import FileStat

Resource: TypeAlias = "dict[str, Any]"

# Custom metadata that proves, after a lost reply, whose write took effect.
WRITES_KEY = "tffs-writes"

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_CRC_IN_HEADER = re.compile(r"crc32c=([A-Za-z0-9+/]{6}==)")


def encode_crc(crc: int) -> str:
    return base64.b64encode(crc.to_bytes(4, "big")).decode()


def decode_crc(text: str | None) -> int | None:
    return int.from_bytes(base64.b64decode(text), "big") if text else None


def crc_in_headers(headers: Mapping[str, str]) -> int | None:
    match = _CRC_IN_HEADER.search(headers.get("x-goog-hash", ""))
    return decode_crc(match[1]) if match else None


def size_of(resource: Resource) -> int:
    return int(resource.get("size", 0))  # Google's storage-testbench omits a size of 0.


def holds(resource: Resource, size: int, crc: int | None) -> bool:
    """Whether an object has this content, as far as its size and checksum tell."""
    return size_of(resource) == size and decode_crc(resource.get("crc32c")) in (crc, None)


def same_content(one: Resource, other: Resource) -> bool:
    return holds(one, size_of(other), decode_crc(other.get("crc32c")))


def generation_of(resource: Resource) -> str:
    return str(resource["generation"])


def is_gzip(encoding: str | None) -> bool:
    return encoding is not None and encoding.strip().lower() == "gzip"


def nanos_of(timestamp: str | None) -> int:
    if not timestamp:
        return 0
    try:
        moment = datetime.fromisoformat(timestamp)
    except ValueError:  # Python 3.10 takes no "Z", and only 3 or 6 decimals.
        seconds, fraction, zone = re.split(r"(?<=:\d\d:\d\d)\.?(\d*)", timestamp, maxsplit=1)
        moment = datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}{zone.replace('Z', '+00:00')}")
    return (moment - _EPOCH) // _MICROSECOND * 1000


class ObjectStat(FileStat):
    """A `FileStat` whose `details`, if it has them, are an object's resource."""

    __slots__ = ()

    @property
    def crc32c(self) -> int | None:
        return decode_crc((self.details or {}).get("crc32c"))

    @property
    def is_encoded(self) -> bool:
        return is_gzip((self.details or {}).get("contentEncoding"))


def file_stat(resource: Resource, with_details: bool = True) -> FileStat:
    size, nanos = size_of(resource), nanos_of(resource.get("updated"))
    details = _without_own_keys(resource) if with_details else None
    # A named tuple's own constructor is Python code, which a large listing would feel.
    return tuple.__new__(
        ObjectStat, (size, nanos, False, str(resource["generation"]), False, details)
    )


def _without_own_keys(resource: Resource) -> Resource:
    if WRITES_KEY not in (resource.get("metadata") or ()):
        return resource
    shown = dict(resource)
    metadata = {key: value for key, value in shown.pop("metadata").items() if key != WRITES_KEY}
    return {**shown, "metadata": metadata} if metadata else shown
