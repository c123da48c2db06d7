"""The `fields` parameter, which selects parts of a JSON reply."""

import re
from functools import lru_cache
from typing import Any

from ._errors import GcsError
from ._messages import Json, Reply, Request, text_reply, to_json

# Sorted pairs of a key and what is selected inside it. None selects everything.
Selection = tuple[tuple[str, "Selection"], ...] | None


@lru_cache(maxsize=256)
def parse_fields(text: str | None) -> Selection:
    if not text:
        return None
    paths: list[list[str]] = []
    parents: list[list[str]] = [[]]
    for name, mark in re.findall(r"([^,()]*)([,()]|$)", text.replace(" ", "")):
        path = parents[-1] + re.split("[/.]", name)
        if mark == "(":
            parents.append(path)
        elif name:
            paths.append(path)
        if mark == ")":
            parents.pop()
            if not parents:
                break
    if len(parents) != 1 or not paths or not all(map(all, paths)):
        raise invalid_selection(text)
    return _merge(paths)


def invalid_selection(text: str) -> GcsError:
    return GcsError(400, f"Invalid field selection {text}", "invalidParameter")


def project(value: Any, selection: Selection) -> Any:
    if selection is None:
        return value
    if isinstance(value, list):
        return [project(item, selection) for item in value]
    if isinstance(value, dict):
        return {key: project(value[key], inner) for key, inner in selection if key in value}
    return value


def json_reply(request: Request, resource: Json) -> Reply:
    return text_reply(to_json(project(resource, parse_fields(request.query.get("fields")))))


def _merge(paths: list[list[str]]) -> Selection:
    if any(not path or path[0] == "*" for path in paths):
        return None
    keys = sorted({path[0] for path in paths})
    return tuple((key, _merge([path[1:] for path in paths if path[0] == key])) for key in keys)
