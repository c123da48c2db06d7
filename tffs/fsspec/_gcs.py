"""The drop-in for gcsfs: its constructor, generations, object metadata and buckets."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from tffs._base.os_errors import errno_error
from tffs._base.paths import AnyPath
from tffs._ops import tree as _tree
from tffs._plugins.filesystem import FileSystem
from tffs._plugins.handles import FileStat, WriteMode, Writer
from tffs.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tffs.fsspec._adapter import TffsFileSystem
from tffs.fsspec._coroutines import coroutine_of
from tffs.fsspec._gcs_options import (
    as_generation,
    check_consistency,
    object_fields,
    plugin_settings,
    split_generation,
)
from tffs.fsspec._gcs_plugin import ROOT, Buckets, Generation, Narrowed, Native, as_gcs
from tffs.fsspec._listing import Stats
from tffs.fsspec._names import Info, Place
from tffs.fsspec._options import (
    NEVER_HONOURED,
    READ_OPTIONS,
    WRITE_OPTIONS,
    Options,
    as_bool,
    as_number,
    given,
    refuse,
)
from tffs.fsspec._patterns import has_wildcard


class GsFileSystem(TffsFileSystem):
    """Google Cloud Storage, with the arguments and methods of `gcsfs.GCSFileSystem`."""

    protocol: tuple[str, ...] = ("gs", "gcs")
    _scheme = "gs"
    _url_schemes = ("gcs", "tfgs")

    def __init__(
        self,
        project: str | None = None,
        access: str | None = None,
        token: object = None,
        block_size: object = None,
        consistency: str | None = None,
        cache_timeout: object = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        options.update(project=project, access=access, token=token)
        options.update(consistency=consistency, cache_timeout=cache_timeout)
        self._settings = plugin_settings(options)
        self._configured: tuple[FileSystem, FileSystem] | None = None
        self.project = self._settings.get("project")
        self.version_aware = as_bool("version_aware", options.get("version_aware"))
        self.default_location = options.get("default_location")
        if block_size:
            self.blocksize = int(as_number("block_size", block_size))
        self._plugin()  # So that a bad option is refused now.

    def _plugin(self) -> FileSystem:
        base = super()._plugin()
        if not self._settings:
            return base
        configured = self._configured
        if configured is None or configured[0] is not base:
            configured = self._configured = base, as_gcs(base).with_settings(**self._settings)
        return configured[1]

    @property
    def _native(self) -> Native:
        return as_gcs(self._plugin()).native

    # Names

    @classmethod
    def _without_scheme(cls, path: AnyPath) -> str:
        return super()._without_scheme(path).lstrip("/")

    @classmethod
    def _get_kwargs_from_urls(cls, path: str) -> dict[str, bool]:
        return {"version_aware": True} if split_generation(cls._without_scheme(path))[1] else {}

    def split_path(self, path: AnyPath) -> tuple[str, str, str | None]:
        """The bucket, the key and, if `version_aware`, the generation that a path names."""
        name = self._without_scheme(path)
        name, generation = split_generation(name) if self.version_aware else (name, None)
        bucket, _, key = name.partition("/")
        return bucket, key, generation

    def _locate(self, path: AnyPath, options: Options | None = None) -> Place:
        plugin, url = self._plugin(), self._url(path)
        name = url.removeprefix(ROOT)
        if not name or has_wildcard(name.partition("/")[0]):
            return Place(Buckets(plugin), url)
        if not options and not self.version_aware:
            return Place(plugin, url)
        options = options or {}
        refuse(options, NEVER_HONOURED, "it has no such feature")
        name, in_name = split_generation(name) if self.version_aware else (name, None)
        numbers = [as_generation("generation", g) for g in (in_name, options.get("generation"))]
        generations = {number for number in numbers if number is not None}
        if len(generations) > 1:
            raise InvalidArgumentError(f"{url}; generation={options['generation']} contradicts it")
        if generations:
            return Place(Generation(plugin, generations.pop()), ROOT + name)
        prefix, versions = options.get("prefix") or "", bool(options.get("versions"))
        return Place(Narrowed(plugin, url, prefix, versions) if prefix or versions else plugin, url)

    def _locate_target(self, path: AnyPath, options: Options | None = None) -> Place:
        refuse(options or {}, READ_OPTIONS, "a write takes if_generation_match")
        place = self._locate(path, options)
        if isinstance(place.plugin, Buckets | Generation):
            raise place.plugin.refusal(place.url)
        return place

    # Facts and listings

    def _as_info(self, name: str, stat: FileStat) -> Info:
        info = super()._as_info(name, stat)
        if stat.is_directory:
            info.setdefault("bucket", name.partition("/")[0])
            info.setdefault("storageClass", "DIRECTORY")
        if created := info.get("timeCreated"):
            info["ctime"] = _parse_time(created)
        return info

    def _listed(
        self, place: Place, maxdepth: int | None, directories: bool, details: bool
    ) -> Stats:
        view, name = place.plugin, place.name
        if isinstance(view, Narrowed) and view.versions and (stats := view.versions_of(place.url)):
            return {f"{name}#{stat.version}": stat for stat in stats}
        return super()._listed(place, maxdepth, directories, details)

    def _explain_emptiness(self, place: Place) -> None:
        """A missing bucket is an error, as in gcsfs."""
        if not isinstance(place.plugin, Buckets):
            with suppress(PermissionError):  # A grant may cover only some prefix.
                self._plugin().is_directory(ROOT + place.name.partition("/")[0])

    def ls(
        self,
        path: AnyPath,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """`refresh` changes nothing, because listings are never cached."""
        return super().ls(path, detail, **{**kwargs, "prefix": prefix, "versions": versions})

    def created(self, path: AnyPath) -> datetime:
        info = self.info(path)
        if "ctime" not in info:
            raise errno_error(errno.EISDIR, self._url(path), "a directory has no creation time")
        created: datetime = info["ctime"]
        return created

    def invalidate_cache(self, path: AnyPath | None = None) -> None:
        """Forget cached metadata. Cached contents stay: they belong to one generation."""
        if hasattr(self._plugin(), "native"):
            self._native.invalidate(self._url(path or ""))
        else:
            super().invalidate_cache()

    def url(self, path: AnyPath, generation: object = None) -> str:
        """An unsigned download link."""
        plugin, url = self._locate(path, {"generation": generation})
        link = self._native.url(url)
        return f"{link}&generation={plugin.generation}" if isinstance(plugin, Generation) else link

    def sign(self, path: AnyPath, expiration: Any = 100, **kwargs: Any) -> str:
        """A link that works for `expiration` seconds. Keywords go to `generate_signed_url`."""
        plugin, url = self._locate(path)
        if isinstance(plugin, Generation):
            kwargs["generation"] = plugin.generation
        return self._native.signed_url(url, expiration, **kwargs)

    # Writing

    def _writer(
        self, place: Place, mode: WriteMode, options: Options, *, deferred: bool, size: int = 0
    ) -> Writer:
        check_consistency(options)
        if not given(options, WRITE_OPTIONS):
            return place.plugin.open_write(place.url, mode)
        match = as_generation("if_generation_match", options.get("if_generation_match"))
        if match and mode == "create":
            raise InvalidArgumentError(f"{place.url}; a new object has no generation to match")
        return self._native.open_write(
            place.url,
            mode,
            attributes=object_fields(options),
            acl=options.get("acl"),
            if_generation_match=match,
            size=size,
        )

    def getxattr(self, path: AnyPath, attr: str) -> str:
        value: str = self.info(path).get("metadata", {})[attr]
        return value

    def setxattrs(
        self,
        path: AnyPath,
        content_type: str | None = None,
        content_encoding: str | None = None,
        fixed_key_metadata: Options | None = None,
        **metadata: str | None,
    ) -> dict[str, str]:
        """Change an object's metadata, and return its custom keys. `None` deletes a key."""
        fixed = given({"content_encoding": content_encoding}, ["content_encoding"])
        fixed.update(fixed_key_metadata or {})
        options = {"content_type": content_type, "fixed_key_metadata": fixed, "metadata": metadata}
        stat = self._native.update_metadata(self._locate_target(path).url, object_fields(options))
        return dict((stat.details or {}).get("metadata", {}))

    def merge(self, path: AnyPath, paths: Iterable[AnyPath], acl: str | None = None) -> None:
        """Join objects of one bucket into `path`, on the server."""
        sources = [self._locate_target(source).url for source in paths]
        self._native.compose(self._locate_target(path).url, sources, acl)

    # Directories and buckets

    @property
    def buckets(self) -> list[str]:
        """The project's buckets. Each name ends in a slash, as in gcsfs."""
        return [f"{name}/" for name, _ in self._native.list_buckets()]

    def mkdir(self, path: AnyPath, create_parents: bool = False, **kwargs: Any) -> None:
        """Make a bucket, or a directory in one. `create_parents` makes a missing bucket too."""
        place = self._locate_target(path)
        bucket, _, key = place.name.partition("/")
        if not key and not create_parents:
            self._create_bucket(bucket, **kwargs)
            return
        try:
            place.plugin.make_dirs(place.url)
        except NotFoundError:
            if not create_parents or _tree.exists(place.plugin, ROOT + bucket):
                raise
            with suppress(AlreadyExistsError):
                self._create_bucket(bucket, **kwargs)
            place.plugin.make_dirs(place.url)

    def _create_bucket(
        self,
        name: str,
        *,
        acl: str | None = None,
        default_acl: str | None = None,
        location: str | None = None,
        enable_versioning: bool = False,
        iam_configuration: Options | None = None,
        **fields: Any,
    ) -> None:
        refuse(fields, ["enable_object_retention"], "make such a bucket with gcloud")
        fields.pop("enable_object_retention", None)
        fields.pop("exist_ok", None)
        if enable_versioning:
            fields["versioning"] = {"enabled": True}
        if iam_configuration:
            fields["iamConfiguration"] = iam_configuration
        location = location or self.default_location
        self._native.create_bucket(
            name, location=location, acl=acl, default_acl=default_acl, fields=fields
        )

    def makedirs(self, path: AnyPath, exist_ok: bool = True) -> None:
        """Programs written for gcsfs call this again and again, so by default that is fine."""
        super().makedirs(path, exist_ok)

    mkdirs = makedirs

    def rmdir(self, path: AnyPath) -> None:
        """Remove an empty bucket, or an empty directory."""
        name = self._locate_target(path).name
        if "/" not in name:
            self._native.delete_bucket(name)
            return
        with suppress(NotFoundError):  # One without a marker went with its last file.
            super().rmdir(path)

    _getxattr = coroutine_of("getxattr")
    _merge = coroutine_of("merge")
    _setxattrs = coroutine_of("setxattrs")


class TfgsFileSystem(GsFileSystem):
    """`tfgs://`, which is tffs in every process, whatever serves `gs://` there."""

    protocol = ("tfgs", "gs", "gcs")


def _parse_time(text: str) -> datetime:
    # Python 3.10 reads neither "Z" nor a fraction of other than 3 or 6 digits.
    if len(text) != len("2000-01-01T00:00:00.000Z"):
        text = re.sub(r"\.([0-9]+)", lambda match: f".{match[1][:6]:0<6}", text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
