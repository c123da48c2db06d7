"""Checks on the options that fsspec passes around as keywords, some of them as strings."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from tffs.errors import InvalidArgumentError

Options: TypeAlias = Mapping[str, Any]

# Each of these changes what is read or stored, or who may read it, so none is ever ignored.
READ_OPTIONS = ("generation", "prefix", "versions")
WRITE_OPTIONS = (
    "acl",
    "content_type",
    "fixed_key_metadata",
    "if_generation_match",
    "kms_key_name",
    "metadata",
)
NEVER_HONOURED = ("encryption_key",)


def given(options: Options, names: Collection[str]) -> dict[str, Any]:
    """Those of `names` that have a value which asks for something. 0 does."""
    return {
        name: value
        for name, value in options.items()
        if name in names and value is not False and value not in (None, "", {})
    }


def refuse(options: Options, names: Collection[str], reason: str) -> None:
    for name in given(options, names):
        raise InvalidArgumentError(f"tffs cannot honour the option {name!r}: {reason}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InvalidArgumentError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_maxdepth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise InvalidArgumentError("maxdepth must be at least 1")


def as_bool(name: str, value: object) -> bool:
    text = str(value).strip().lower()
    if text in ("1", "true", "yes", "on"):
        return True
    if text in ("0", "false", "no", "off", "none", ""):
        return False
    raise InvalidArgumentError(f"{name} must be true or false (or 1 or 0), not {value!r}")


def as_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be a number, not {value!r}") from None
