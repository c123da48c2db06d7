"""Making and renaming directories."""

from __future__ import annotations

from contextlib import suppress

from tffs.errors import InvalidArgumentError, IsADirectoryError, NotFoundError
from tffs.plugin import is_temporary, parallel_map, raise_undeleted
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import fetch
from tffs_gcs._api.names import Name, parse
from tffs_gcs._api.resources import Resource, generation_of
from tffs_gcs._changes.delete import delete_dir, delete_folders, delete_generation
from tffs_gcs._changes.move import move
from tffs_gcs._listing import folders as _folders
from tffs_gcs._listing.directories import first_entries
from tffs_gcs._listing.pages import Listing
from tffs_gcs._settings import CONCURRENCY
from tffs_gcs._write.insert import insert
from tffs_gcs._write.target import GuardFailed, TakenAfterLostReply, Target, already_exists


def create_dir(client: Client, directory: Name) -> None:
    """Make a folder or write a marker. Nothing else of that name is looked for."""
    if not directory.key:
        first_entries(client, directory, 1)
        raise already_exists(directory)
    if _folders.is_hierarchical(client, directory):
        if not _folders.create(client, directory):
            raise already_exists(directory)
        return
    marker = parse(f"gs://{directory.bucket}/{directory.prefix}")._replace(path=directory.path)
    try:
        insert(client, Target(marker, {}).guarded("0"), b"")
    except (GuardFailed, TakenAfterLostReply):
        raise already_exists(directory) from None


def rename_dir(client: Client, src: Name, dst: Name) -> None:
    """The caller has checked that `src` is a directory, and `dst` missing or empty."""
    if not src.key:
        raise InvalidArgumentError(f"{src.path}; a bucket cannot be renamed")
    if _folders.is_hierarchical(client, src, insist=True) and src.bucket == dst.bucket and dst.key:
        _rename_folder(client, src, dst)
    else:
        _move_objects(client, src, dst)


def _rename_folder(client: Client, src: Name, dst: Name) -> None:
    if _folders.exists(client, dst):
        delete_dir(client, dst)
    elif parent := dst.prefix[: dst.prefix.rfind("/", 0, -1) + 1]:
        _folders.create(client, dst.sibling(parent))
    try:
        _folders.rename(client, src, dst)
    finally:
        client.session.stats.clear()
        client.session.versions.clear()


def _move_objects(client: Client, src: Name, dst: Name) -> None:
    def renamed(key: str) -> Name:
        return parse(f"gs://{dst.bucket}/{dst.prefix}{key[len(src.prefix) :]}")

    def move_one(entry: tuple[Resource, Name]) -> None:
        item, target = entry
        source = src.sibling(item["name"])
        # A marker has no place at the top of a bucket, and nobody would remove a moved temporary.
        if not target.key or is_temporary(source.key):
            delete_generation(client, source, generation_of(item))
            return
        try:
            # Only a marker may be there already; a file would be a rival's.
            move(client, source, target, target.is_directory_name, item)
        except (NotFoundError, IsADirectoryError):
            if fetch(client, source) is not None:  # If not, it was deleted meanwhile.
                raise

    query = {"fields": "nextPageToken,items(name,size,generation,crc32c)"}
    pages = Listing(client, src, src.prefix, query)
    # Every new name is checked before anything moves.
    entries = [(item, renamed(item["name"])) for page in pages for item in page.items]
    folders = list(_folders.below(client, src))
    parallel_map(move_one, entries, CONCURRENCY)
    for key in folders:
        with suppress(FileExistsError):
            create_dir(client, renamed(key))
    raise_undeleted([], delete_folders(client, src, folders))
