"""Listings: the pages that both APIs share, and their JSON form."""

import base64
import heapq
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile, groupby, islice
from operator import itemgetter

from ._errors import GcsError
from ._fields import invalid_selection, parse_fields
from ._glob import compile_glob, literal_prefix
from ._index import NameIndex, past
from ._messages import Reply, Request, text_reply, to_json
from ._quirks import Quirks
from ._resources import StoredObject, View
from ._service import Service
from ._store import Bucket

# An entry is a name, a generation and the object. A prefix sorts after an object of its name.
_Entry = tuple[str, int, StoredObject | None]
_PREFIX = sys.maxsize
_position = itemgetter(0, 1)
_PAGE_FIELDS = ("kind", "nextPageToken", "prefixes", "items")


@dataclass(kw_only=True)
class Query:
    prefix: str
    delimiter: str
    limit: int | None
    token: str | None
    start: str = ""
    stop: str = ""
    glob: str = ""
    versions: bool = False
    trailing_delimiter: bool = False
    folders: bool = False


@dataclass
class Page:
    items: list[StoredObject] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    token: str | None = None

    def reply(self, text: str, content_type: str) -> Reply:
        reply = text_reply(text, content_type)
        reply.listed_names = len(self.items) + len(self.prefixes)
        return reply


def list_objects(service: Service, request: Request) -> Reply:
    get = request.query.get
    query = Query(
        prefix=get("prefix", ""),
        delimiter=get("delimiter", ""),
        limit=request.number("maxResults"),
        token=get("pageToken"),
        start=get("startOffset", ""),
        stop=get("endOffset", ""),
        glob=get("matchGlob", "") if service.quirks.match_glob else "",
        versions=request.flag("versions"),
        trailing_delimiter=request.flag("includeTrailingDelimiter"),
        folders=request.flag("includeFoldersAsPrefixes"),
    )
    if query.glob and query.delimiter not in ("", "/"):
        raise GcsError(400, "When listing with a glob pattern, the only delimiter allowed is '/'.")
    if query.folders and query.delimiter != "/":
        raise GcsError(400, "includeFoldersAsPrefixes needs the delimiter '/'.")
    keys, view = _page_view(get("fields"))
    page = list_page(service, request, query)
    values = {"kind": "storage#objects", "nextPageToken": page.token, "prefixes": page.prefixes}
    members = [f'"{k}":{to_json(value)}' for k, value in values.items() if value and k in keys]
    if page.items and "items" in keys:
        members.append(f'"items":[{",".join([item.text(view) for item in page.items])}]')
    return page.reply(f"{{{','.join(members)}}}", "application/json; charset=UTF-8")


def list_page(service: Service, request: Request, query: Query) -> Page:
    bucket, quirks = service.bucket(request), service.quirks
    service.access.require(request, "objects.list", bucket, query.prefix)
    name, generation, after_empty = _read_token(query.token)
    if request.empty_page or (quirks.empty_pages and not after_empty):
        return Page(token=_write_token(name, generation, after_empty=True))
    limit = page_limit(query.limit, quirks)
    rest = dropwhile(lambda e: _position(e) <= (name, generation), _entries(bucket, query, name))
    entries = list(islice(rest, limit + 1))
    page = Page()
    if len(entries) > limit:
        del entries[limit:]
        page.token = _write_token(*_position(entries[-1]), after_empty=False)
    page.items = [stored for _, _, stored in entries if stored]
    page.prefixes = [prefix for prefix, _, stored in entries if not stored]
    if quirks.repeat_prefixes_across_pages and generation == _PREFIX:
        page.prefixes.insert(0, name)
    return page


def page_limit(asked: int | None, quirks: Quirks) -> int:
    return min(asked or quirks.page_size, quirks.page_size)


def _entries(bucket: Bucket, query: Query, resume_at: str) -> Iterator[_Entry]:
    fixed = literal_prefix(query.glob)
    start = max(query.prefix, query.start, fixed, resume_at)
    stop = min(past(query.prefix), past(fixed), query.stop or past(""))
    matches = compile_glob(query.glob) if query.glob else None
    if not query.delimiter:
        names = bucket.index.between(start, stop)
        return _objects(bucket, query, filter(matches, names) if matches else names)
    entries = _one_level(
        bucket.index, query, start, stop, lambda names: _objects(bucket, query, names)
    )
    if query.folders:
        folders = _one_level(
            bucket.folder_index, query, start, stop, lambda names: ((n, 0, None) for n in names)
        )
        merged = heapq.merge(entries, (e for e in folders if e[1] == _PREFIX), key=_position)
        entries = (next(same) for _, same in groupby(merged, _position))
    return (entry for entry in entries if matches(entry[0])) if matches else entries


def _objects(bucket: Bucket, query: Query, names: Iterator[str]) -> Iterator[_Entry]:
    if query.versions:
        return ((v.name, v.generation, v) for name in names for v in bucket.versions(name))
    return ((o.name, o.generation, o) for o in map(bucket.live.get, names) if o)


def _one_level(
    index: NameIndex,
    query: Query,
    start: str,
    stop: str,
    entries_of: Callable[[Iterator[str]], Iterator[_Entry]],
) -> Iterator[_Entry]:
    """Roll names up into prefixes, and jump over what is below each."""
    while True:
        for entry in entries_of(index.between(start, stop)):
            name = entry[0]
            cut = name.find(query.delimiter, len(query.prefix))
            if cut < 0:
                yield entry
                continue
            prefix = name[: cut + len(query.delimiter)]
            if query.trailing_delimiter and name == prefix:
                yield from entries_of(iter([name]))
            yield prefix, _PREFIX, None
            start = past(prefix)
            break
        else:
            return


@lru_cache(maxsize=256)
def _page_view(fields: str | None) -> tuple[tuple[str, ...], View]:
    selection = parse_fields(fields)
    if selection is None:
        return _PAGE_FIELDS, View(None, is_listing=True)
    selected = dict(selection)
    if not set(selected).issubset(_PAGE_FIELDS):
        raise invalid_selection(str(fields))
    return tuple(selected), View(selected.get("items"), is_listing=True)


def _write_token(name: str, generation: int, *, after_empty: bool) -> str:
    return base64.b64encode(to_json([name, generation, after_empty]).encode()).decode()


def _read_token(token: str | None) -> tuple[str, int, bool]:
    if not token:
        return "", 0, False
    try:
        name, generation, after_empty = json.loads(base64.b64decode(token, validate=True))
        return str(name), int(generation), bool(after_empty)
    except (ValueError, TypeError):
        raise GcsError(400, "Invalid page token.") from None
