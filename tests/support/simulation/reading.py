"""Steps that read. Each takes the stage, a client and a name."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from support.gcs_site import KIB, outcome_of
from support.simulation import rules

from tffs import Code, gfile


def wait(stage, _client, _name):
    stage.site.clock.advance(stage.random.choice([3, 6, 11]))
    stage.tell(f"the time is {stage.site.clock.monotonic()}")


def _read_all(open_file, path):
    with open_file(path, "rb") as file:
        return file.read()


class Read(NamedTuple):
    door: str
    name: str
    part: slice
    action: Callable

    @property
    def label(self):
        return f"{self.door} {self.name}[{self.part.start}:{self.part.stop}]"


def new_read(stage, client, name):
    start, end = stage.random.choice([(0, None)] * 3 + [(5, 9 * KIB), (-20, None), (9 * KIB, -1)])
    path = stage.path(name)
    doors = {
        "read_file": partial(client.plugin.read_file, path, start, end),
        "cat_file": partial(stage.fs.cat_file, path, start, end),
    }
    if (start, end) == (0, None):
        doors["GFile"] = partial(_read_all, gfile.GFile, path)
        doors["fs.open"] = partial(_read_all, stage.fs.open, path)
    door, action = stage.pick(**doors)
    return Read(door, name, slice(start, end), action)


def check_read(trace, client, read, outcome, stale):
    is_unchecked = client.saw_damage and read.part != slice(0, None)
    # A whole read finds the damage in pages that the kernel kept, but cannot take those back.
    may_find_damage = is_unchecked or (client.saw_damage and read.door == "mount")
    explained = rules.absence(trace, read.name) + [Code.DATA_LOSS] * may_find_damage
    if read.door in ("GFile", "fs.open", "mount") and (stale or read.name in trace.contested):
        explained.append(Code.ABORTED)  # The version that the handle stands for may be gone.
    if rules.check_code(trace, outcome, explained) == Code.OK and not is_unchecked:
        allowed = (v[read.part] for v in stale + trace.values(read.name) if v is not None)
        assert outcome in allowed, f"a read was stale, mixed or wrong: {read.label}"


def read(stage, client, name):
    read, stale = new_read(stage, client, name), stage.stale_values(client, name)
    trace = stage.do(client, read.label, read.action, [name], ["read"])
    check_read(trace, client, read, trace.outcome, stale)


def stat(stage, client, name):
    path, stale = stage.path(name), stage.stale_values(client, name, "stat_cache_max_age")
    action = lambda: client.env.get_file_size(path).value  # noqa: E731
    trace = stage.do(client, f"stat {name}", action, [name])
    explained = rules.absence(trace, name)
    if rules.check_code(trace, trace.outcome, explained) == Code.OK:
        sizes = [len(v) for v in stale + trace.values(name) if v is not None]
        assert trace.outcome in sizes, "a size was too old, or not that of the contents"


def read_in_blocks(stage, client, name):
    """As Dask does: ask for the size, and cut the file into ranges by it."""
    fs, path = stage.fs, stage.path(name)
    stale = stage.stale_values(client, name) + stage.stale_values(
        client, name, "stat_cache_max_age"
    )

    def action():
        size = fs.info(path)["size"]
        return fs.cat_file(path, 0, size)

    trace = stage.do(client, f"read {name} to its size", action, (), ["read"], calls=2)
    explained = rules.absence(trace, name) + [Code.DATA_LOSS] * client.saw_damage
    code = rules.check_code(trace, trace.outcome, explained)
    if code == Code.OK and not stale and not client.saw_damage:
        assert trace.outcome == trace.states[0].get(name), "a size is not that of the bytes read"


def ukey(stage, client, name):
    """fsspec's caches keep a file for as long as its key stays the same."""
    stale = stage.stale_values(client, name)
    trace = stage.do(client, f"ukey {name}", partial(stage.fs.ukey, stage.path(name)), [name])
    if rules.check_code(trace, trace.outcome, rules.absence(trace, name)) == Code.OK:
        values, key = stale + trace.values(name), (name, trace.outcome)
        stage.ukeys[key] = [v for v in stage.ukeys.get(key, values) if v in values]
        assert stage.ukeys[key], "a ukey outlived an overwrite"


@dataclass(eq=False)
class _Handle:
    client: object
    name: str
    file: object
    versions: list
    """The contents that it may stand for, given all that it has read."""
    since: int
    """The first step in which its version may have gone."""


def open_reader(stage, client, name):
    path, stale = stage.path(name), stage.stale_values(client, name)
    door, action = stage.pick(
        env=lambda: client.env.new_random_access_file(path).value,
        fsspec=partial(stage.fs.open, path),
    )
    keep_open(stage, client, name, door, action, stale)


def keep_open(stage, client, name, door, action, stale):
    trace = stage.do(client, f"open {name} in {door}", action, [name], ["read"])
    if rules.check_code(trace, trace.outcome, rules.absence(trace, name)) == Code.OK:
        versions = [v for v in stale + trace.values(name) if v is not None]
        assert versions, "it opened what is not there"
        since = 0 if stale or client.settings["revalidate_after"] else int(stage.world.step)
        stage.readers.append(_Handle(client, name, trace.outcome, versions, since))
        if len(stage.readers) > 3:
            stage.readers.pop(0).file.close()


def _is_fsspec(handle):
    return hasattr(handle.file, "seek")


def _read_at(handle, at, size):
    if _is_fsspec(handle):
        handle.file.seek(at)
        return handle.file.read(size)
    if hasattr(handle.file, "pread"):
        return handle.file.pread(at, size)
    result = handle.file.read(at, size)
    if result.status.code != Code.OUT_OF_RANGE:
        result.status.raise_if_error()
    return result.data


def _pick_range(stage, handle):
    at = stage.random.choice([0, stage.random.randrange(len(handle.versions[-1]) + 1)])
    return at, stage.random.choice([7, 9 * KIB, 300 * KIB])


def _check_range(stage, trace, handle, at, size, outcome, client, explained=()):
    may_be_gone = stage.world.touched[handle.name] >= handle.since
    explained = [*explained, *[Code.ABORTED] * may_be_gone, *[Code.DATA_LOSS] * client.saw_damage]
    if rules.check_code(trace, outcome, explained) == Code.OK and not client.saw_damage:
        handle.versions = [v for v in handle.versions if v[at : at + size] == outcome]
        assert handle.versions, "a handle was stale, or mixed generations"


def read_handle(stage, *_):
    if stage.readers:
        handle = stage.random.choice(stage.readers)
        at, size = _pick_range(stage, handle)
        label, action = (
            f"read {size} at {at} of open {handle.name}",
            partial(_read_at, handle, at, size),
        )
        trace = stage.do(handle.client, label, action, [handle.name], ["read"])
        _check_range(stage, trace, handle, at, size, trace.outcome, handle.client)


def share_reader(stage, *_):
    if handles := [handle for handle in stage.readers if not _is_fsspec(handle)]:
        handle = stage.random.choice(handles)
        ranges = [_pick_range(stage, handle) for _ in range(3)]

        def action():
            with ThreadPoolExecutor(len(ranges)) as pool:
                reads = [partial(_read_at, handle, *each) for each in ranges]
                return list(pool.map(outcome_of, reads))

        label = f"threads read {ranges} of open {handle.name}"
        trace = stage.do(handle.client, label, action, [handle.name], ["read"], calls=len(ranges))
        for each, outcome in zip(ranges, trace.outcome, strict=True):
            _check_range(stage, trace, handle, *each, outcome, handle.client)


def read_pickled(stage, client, _name):
    """Send an open file to a client, which reads on from its position."""
    if handles := list(filter(_is_fsspec, stage.readers)):
        handle = stage.random.choice(handles)
        at, size = _pick_range(stage, handle)

        def action():
            handle.file.seek(at)
            with pickle.loads(pickle.dumps(handle.file)) as file:
                return file.read(size)

        label = f"pickle open {handle.name} at {at}, and read {size}"
        trace = stage.do(client, label, action, [handle.name], ["read"])
        absence = rules.absence(trace, handle.name)
        _check_range(stage, trace, handle, at, size, trace.outcome, client, absence)
