"""Reading directories, which are prefixes, markers or folders."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Mapping

from tffs import FileStat
from tffs._base.paths import is_temporary
from tffs.errors import NotFoundError, OpError, PermissionDeniedError
from tffs.plugin import DIRECTORY, errno_error
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import confirm_listed, fetch, remember_stats
from tffs_gcs._api.names import Name
from tffs_gcs._api.resources import Resource, file_stat, size_of
from tffs_gcs._listing import folders
from tffs_gcs._listing.growing import measured, measured_stat
from tffs_gcs._listing.pages import LEAN_FIELDS, ONE_LEVEL, Listing, Page

_PAGE_ENTRIES = 1000
_CHECKSUM_FIELDS = LEAN_FIELDS.replace("items(", "items(crc32c,")


def first_entries(client: Client, directory: Name, count: int) -> list[Resource]:
    """At least `count` of a directory's entries if it has so many, its marker among them."""
    query = {**ONE_LEVEL, "maxResults": count, "fields": LEAN_FIELDS}
    entries: list[Resource] = []
    for page in Listing(client, directory, directory.prefix, query, serial=True):
        entries += [*page.items, *({"name": prefix} for prefix in page.prefixes)]
        if len(entries) >= count:
            break
    return entries


def exists(client: Client, directory: Name) -> bool:
    """Raises `NotFoundError` only for a missing bucket."""
    return (
        bool(first_entries(client, directory, 1))
        or not directory.key
        or folders.exists(client, directory)
    )


def why_no_file(client: Client, name: Name, generation: object = None) -> OpError:
    """Look further after a 404: is it a directory, is the bucket missing, or is it just absent?"""
    try:
        if generation is None and exists(client, name):
            return errno_error(errno.EISDIR, name.path)
    except PermissionDeniedError:  # The caller may read objects but not list them.
        pass
    if generation is not None:
        return NotFoundError.at(name.path, f"there is no generation {generation} of this object")
    return errno_error(errno.ENOENT, name.path)


def existing(client: Client, name: Name, generation: object = None) -> Resource:
    resource = fetch(client, name, generation)
    if resource is None:
        raise why_no_file(client, name, generation)
    return resource


def require_empty_directory(client: Client, directory: Name) -> None:
    """Called when nothing was listed under a name: raise, unless it is a bucket or folder."""
    if not directory.key or folders.exists(client, directory):
        return
    resource = None if directory.is_directory_name else fetch(client, directory)
    if resource is None:
        raise errno_error(errno.ENOENT, directory.path)
    error = errno_error(errno.ENOTDIR, directory.path)
    # For a caller that goes on to describe the file, and need not ask again.
    vars(error)["stat"] = measured_stat(client, directory, resource)
    raise error


def pages_with_files(
    client: Client, directory: Name, start: str, query: Mapping[str, object], details: bool
) -> Iterator[tuple[Page, list[tuple[str, FileStat]]]]:
    """Each page of the names that begin with `start`, with the keys and stats of its files."""
    # A cached stat has all of the details or none, so one with chosen fields is not kept.
    note = confirm_listed if "fields" in query else remember_stats
    query = {"fields": None if details else LEAN_FIELDS, **query}
    is_serial = bool(query.get("versions") or query.get("maxResults"))
    for page in Listing(client, directory, directory.prefix + start, query, serial=is_serial):
        files = [
            (key, file_stat(item, details))
            for item in measured(client, directory, page.items)
            if not (key := item["name"]).endswith("/") and not is_temporary(key)
        ]
        if not query.get("versions"):  # No cache may take an old generation for the live one.
            note(client, directory, files, page.asked)
        yield page, files


def list_level(
    client: Client,
    directory: Name,
    start: str = "",
    *,
    details: bool = True,
    strict: bool = True,
    versions: bool = False,
    most: int = 0,
    with_own: bool = False,
) -> list[tuple[str, FileStat]]:
    """The entries whose names begin with `start`. Unless `strict`, none is no error.

    With `versions`, an object comes once for each generation. If `most` is not 0, the listing
    stops soon after so many entries. `with_own` is as in `FileSystem.list_objects`.
    """
    skip = len(directory.prefix)
    query = {
        **ONE_LEVEL,
        "versions": "true" if versions else None,
        "maxResults": min(most, _PAGE_ENTRIES) or None,
    }
    directories: list[tuple[str, FileStat]] = []
    files: list[tuple[str, FileStat]] = []
    anything = False
    for page, page_files in pages_with_files(client, directory, start, query, details):
        anything = anything or bool(page.items or page.prefixes)
        directories += [(directory_name(p[skip:]), DIRECTORY) for p in page.prefixes if p[skip:]]
        files += [(key[skip:], stat) for key, stat in page_files]
        if with_own:
            own = (item for item in page.items if item["name"] == directory.prefix)
            files += [("", file_stat(item, details)) for item in own if size_of(item)]
        if 0 < most <= len(directories) + len(files):
            break
    if strict and not anything:
        require_empty_directory(client, directory)
    return directories + files


def list_tree(
    client: Client,
    directory: Name,
    with_directories: bool,
    details: bool,
    start: str = "",
    match_glob: str | None = None,
    only_checksums: bool = False,
) -> Iterator[tuple[str, FileStat]]:
    """All below a directory whose names begin with `start`. With `match_glob`, none is no error.

    An object that holds bytes under a directory's name comes with the directories, as a file.
    """
    skip = len(directory.prefix)
    seen = {""}
    anything = match_glob is not None
    query = {"matchGlob": match_glob, **({"fields": _CHECKSUM_FIELDS} if only_checksums else {})}
    layout = folders.Layout(client, directory) if with_directories else None
    for page, files in pages_with_files(client, directory, start, query, details):
        anything = anything or bool(page.items)
        if with_directories:
            for item in page.items:
                yield from new_directories(key := item["name"][skip:], seen)
                if item["name"].endswith("/") and size_of(item):
                    yield key, file_stat(item, details)
        yield from [(key[skip:], stat) for key, stat in files]
    has_folders = layout is not None and layout.is_hierarchical()
    if not anything:
        require_empty_directory(client, directory)
    if has_folders:
        for key in folders.below(client, directory):
            yield from new_directories(key[skip:], seen)


def new_directories(key: str, seen: set[str]) -> Iterator[tuple[str, FileStat]]:
    """The directories that a key implies and that are not yet in `seen`, which has ""."""
    prefix = key[: key.rfind("/") + 1]
    while prefix not in seen:
        seen.add(prefix)
        yield directory_name(prefix), DIRECTORY
        prefix = prefix[: prefix.rfind("/", 0, -1) + 1]


def directory_name(prefix: str) -> str:
    """A prefix without its last slash. One whose name is empty keeps it, to stay distinct."""
    return prefix if prefix == "/" or prefix.endswith("//") else prefix[:-1]
