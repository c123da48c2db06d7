"""One seeded random program: clients that work on a few names, among faults and rivals."""

import random
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from support import simulation_rules as rules
from support.gcs_site import KIB, NOISE, PART, Site, write
from support.simulation_world import Mishap, Rival, World

import tffs
from tffs import Code
from tffs._output import OutputFile
from tffs_fakes import Fault, Quirks

STEPS = 50
NAMES = ["a", "b", "d/a", "d/b", "d/e/a", "n/a"]
_QUIRKS = {
    "hash_on_ranges": True,
    "stored_length_headers": True,
    "generation_on_416": True,
    "content_range_on_416": False,
    "empty_suffix_status": 200,
    "long_suffix_status": 416,
    "idempotency_tokens": True,
    "repeated_move_status": 412,
    "repeated_compose_status": 404,
    "resumable_precondition_at_start": True,
    "partial_chunks": True,
    "rewrite_calls": 2,
    "write_rate_limit": True,
    "page_size": 2,
    "empty_pages": True,
    "repeat_prefixes_across_pages": True,
    "folder_rename_polls": 3,
    "rename_keeps_generations": False,
    "move": False,
    "batch": False,
    "match_glob": False,
}
_FAULTS = [
    *[Fault.lost_reply()] * 5,
    *map(Fault.status, (429, 500, 503)),
    Fault.html(),
    Fault.reset(),
    Fault.cut_body(),
    Fault.flip_request_bit(),
    Fault.partial_chunk(),
    Fault.empty_page(),
    Fault.batch_call(),
    Fault.expire_token(),
]
_WRITES = ("insert", "compose", "resumable_chunk")


def url(name):
    return f"gs://b/{name}"


@dataclass
class Client:
    env: tffs.Env
    fs: tffs.FileSystem
    login: object
    settings: dict
    wrote: dict = field(default_factory=dict)
    """The last step in which it changed each name. It may see nothing older."""
    saw_damage: bool = False
    """Partial reads cannot be checked, so a flipped bit may be in its cache."""


def simulate(seed):
    """Run a program. A failure's message has its steps."""
    # Backoff is at its longest, so that the clock does not depend on chance.
    steady = SimpleNamespace(uniform=lambda _, longest: longest)
    program = Program(seed)
    with (
        program.site,
        mock.patch("tffs_gcs._retry._jitter", steady),
        mock.patch("tffs_gcs._upload.FIRST_PART_BYTES", program.part_size),
    ):
        try:
            program.run()
        except AssertionError as error:
            story = "\n".join(program.story)
            raise AssertionError(f"seed {seed}: {error}\n{story}") from error
        finally:
            program.abort_writers()
    return program


class Program:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        quirks = {name: value for name, value in _QUIRKS.items() if chance.random() < 0.2}
        options = {name: chance.random() < 0.2 for name in ("hierarchical", "versioning")}
        in_parts = chance.random() < 0.04
        self.part_size = PART if in_parts else 512 * KIB
        self.faults = _FAULTS + [Fault.flip_reply_bit()] * 4 * (chance.random() < 0.15)
        self.site = Site({}, Quirks(**quirks, xml_multipart=in_parts), **options)
        self.world = World(self.site)
        self.story = [f"{quirks} {options}"]
        self.clients = [self._new_client() for _ in range(3)]
        self.rival = self.site.client()
        self.readers, self.writers = [], []
        self.codes = []
        self.may_leak = False

    def _new_client(self):
        pick = self.random.choice
        settings = {
            "block_size": pick([0, 4 * KIB, 4 * KIB, 64 * KIB]),
            "max_bytes": pick([8 * KIB, 64 * KIB, 1 << 28]),
            "max_staleness": pick([0, 3]),
            "revalidate_after": pick([0, 0, 10]),
            "stat_cache_max_age": pick([0, 5, 60]),
            "max_retries": 6,
        }
        env, fs = tffs.Env(clock=self.site.clock), self.site.client(**settings)
        env.register_file_system("gs", fs, replace=True).raise_if_error()
        self.story.append(f"user{len(self.site.logins) - 1}: {settings}")
        return Client(env, fs, self.site.logins[-1], settings)

    def run(self):
        steps = [
            *[self.read, self.read_handle, self.append, self.use_writer] * 3,
            *[self.write, self.stat, self.move, self.open_reader] * 2,
            *[self.create, self.delete, self.copy, self.open_writer, self.list, self.wait],
            self.on_many,
        ]
        while self.world.step < STEPS:
            # Most steps go to a few names, so that they meet.
            name = self.random.choice(self.random.choice([NAMES, NAMES[1:3]]))
            self.random.choice(steps)(self.random.choice(self.clients), name)
        self.abort_writers()
        assert self.may_leak or not self.site.temporaries(), "a temporary object stayed"
        assert self.may_leak or not any(upload.parts for upload in self.site.server.open_uploads)

    def abort_writers(self):
        while self.writers:
            self.writers.pop().file.abort()

    def _data(self, large=True):
        """Bytes that no other write has."""
        size = self.random.choice([10, 10, 10, 10, 5 * KIB, 40 * KIB])
        if large and self.random.random() < 0.06:
            size = self.part_size + self.random.choice([-100 * KIB, 1])
        start = self.random.randrange(PART - KIB)
        return NOISE[start : start + size]

    def _do(self, client, label, action, names=(), kinds=(), changes=False):
        """Run a step. Faults favour requests of these `kinds`, and rivals go for these `names`."""
        chance, mishaps = self.random, []
        for _ in range(chance.choice([0, 0, 1, 1, 2])):
            fault, kind = chance.choice(self.faults), chance.choice([None, *kinds, *kinds])
            lasts = chance.random() < 0.08 and fault.action not in ("empty_page", "expire_token")
            mishaps.append(Mishap(fault, kind, chance.choice([0, 0, 0, 1, 2]), lasts))
        count = chance.choice([0, 0, 1, 2, 3]) if names else 0
        rivals = [self._new_rival(chance.choice(names)) for _ in range(count)]
        self.story.append(f"{self.world.step + 1}. {client.login.user}: {label}")
        self.site.server.requests.clear()
        trace = self.world.run(client.login, action, mishaps, rivals)
        faults = [(m.fault.action, m.fault.code, *m[1:]) for m in trace.mishaps]
        requests = [
            f"{r.kind}:{r.status}" for r in self.site.server.requests if client.login.sent(r)
        ]
        self.story.append(f"    {faults} {' '.join(requests[:20])} -> {trace.outcome!r:.150}")
        self.codes.append(rules.code_of(trace.outcome))
        self.may_leak |= trace.outage
        client.saw_damage |= trace.met("flip_reply_bit")
        assert changes or not trace.changes, "it changed the bucket"
        client.wrote.update((change.name, self.world.step) for change in trace.changes)
        self.world.touched.update((name, self.world.step) for name in names if changes)
        self.world.touched.update((name, self.world.step) for name in trace.contested)
        return trace

    def _new_rival(self, name):
        how = self.random.choice(["put", "put", "delete", "append", "append", "replace"])
        data, server = self._data(large=False), self.site.server

        def act():
            self.story.append(f"    a rival's {how} on {name}")
            old = self.world.state.get(name)
            if how == "append":
                write(self.rival, url(name), data, "append")
                assert server.get("b", name) == (old or b"") + data
            elif how == "replace":  # As tffs does it when asked to be careful.
                seen = 0 if old is None else server.resource("b", name)["generation"]
                writer = self.rival.native.open_write(
                    url(name), "overwrite", if_generation_match=seen
                )
                writer.write(data)
                writer.close()
            elif how == "put":
                server.put("b", name, data)
            elif old is not None:
                server.delete("b", name)
            return [name]

        return Rival(self.random.choice([0, 1, 1, 2, 2, 3, 4]), self.random.random() < 0.7, act)

    def _acceptable(self, client, name, setting):
        """The old values that the client's setting lets it see now."""
        seconds = client.settings[setting]
        if not seconds:
            return []
        return self.world.recent_values(name, seconds, client.wrote.get(name, 0))

    def wait(self, _client, _name):
        self.site.clock.advance(self.random.choice([1, 4, 11]))
        self.story.append(f"the time is {self.site.clock.monotonic()}")

    # Looking

    def read(self, client, name):
        start, end = self.random.choice(
            [(0, None)] * 3 + [(5, 9 * KIB), (-20, None), (9 * KIB, -1)]
        )
        stale = self._acceptable(client, name, "revalidate_after")
        action = lambda: client.fs.read_file(url(name), start, end)  # noqa: E731
        trace = self._do(client, f"read {name}[{start}:{end}]", action, [name], ["read"])
        is_unchecked = client.saw_damage and (start, end) != (0, None)
        explained = rules.absence(trace, name) + [Code.DATA_LOSS] * is_unchecked
        if rules.check_code(trace, trace.outcome, explained) == Code.OK and not is_unchecked:
            allowed = [v[start:end] for v in stale + trace.values(name) if v is not None]
            assert trace.outcome in allowed, "a read was stale, mixed or wrong"

    def stat(self, client, name):
        stale = self._acceptable(client, name, "stat_cache_max_age")
        action = lambda: client.env.get_file_size(url(name)).value  # noqa: E731
        trace = self._do(client, f"stat {name}", action, [name])
        if rules.check_code(trace, trace.outcome, rules.absence(trace, name)) == Code.OK:
            sizes = [len(v) for v in stale + trace.values(name) if v is not None]
            assert trace.outcome in sizes, "a stat was too old"

    def open_reader(self, client, name):
        stale = self._acceptable(client, name, "revalidate_after")
        action = lambda: client.env.new_random_access_file(url(name)).value  # noqa: E731
        trace = self._do(client, f"open {name}", action, [name], ["read"])
        if rules.check_code(trace, trace.outcome, rules.absence(trace, name)) == Code.OK:
            versions = [v for v in stale + trace.values(name) if v is not None]
            assert versions, "it opened what is not there"
            since = 0 if client.settings["revalidate_after"] else self.world.step
            reader = SimpleNamespace(file=trace.outcome, versions=versions, since=since)
            self.readers.append((client, name, reader))
            if len(self.readers) > 3:
                self.readers.pop(0)[2].file.close().raise_if_error()

    def read_handle(self, *_):
        if not self.readers:
            return
        client, name, reader = self.random.choice(self.readers)
        at = self.random.choice([0, self.random.randrange(len(reader.versions[-1]) + 1)])
        size = self.random.choice([7, 9 * KIB, 300 * KIB])

        def action():
            result = reader.file.read(at, size)
            if result.status.code != Code.OUT_OF_RANGE:
                result.status.raise_if_error()
            return result.data

        trace = self._do(client, f"read {size} at {at} of open {name}", action, [name], ["read"])
        explained = [Code.ABORTED] * (self.world.touched[name] >= reader.since)
        explained += [Code.DATA_LOSS] * client.saw_damage
        if rules.check_code(trace, trace.outcome, explained) == Code.OK and not client.saw_damage:
            reader.versions = [v for v in reader.versions if v[at : at + size] == trace.outcome]
            assert reader.versions, "a handle was stale, or mixed generations"

    def list(self, client, name):
        pattern, depth = self.random.choice([(None, None), ("*/a", 1), ("d/*/*", 2)])

        def action():
            if pattern is None:
                return [key for key, _ in client.fs.list_recursive("gs://b")]
            return [
                p.removeprefix(url("")) for p in client.env.get_matching_paths(url(pattern)).value
            ]

        def wanted(key):
            is_match = key.count("/") == depth and key.endswith("a")
            return pattern is None or (is_match and (depth == 1 or key.startswith("d/")))

        rules.check_listing(self._do(client, f"list {pattern}", action, [name], ["list"]), wanted)

    # Changing

    def _write(self, client, name, mode):
        data = self._data()
        action = lambda: write(client.fs, url(name), data, mode)  # noqa: E731
        return self._do(client, f"{mode} {name} {len(data)}", action, [name], _WRITES, True), data

    def write(self, client, name):
        trace, data = self._write(client, name, "overwrite")
        rules.check_write(trace, name, data)

    def create(self, client, name):
        trace, data = self._write(client, name, "create")
        rules.check_write(trace, name, data, exclusive=True)

    def append(self, client, name):
        trace, data = self._write(client, name, "append")
        rules.check_append(trace, name, data)

    def open_writer(self, client, name):
        mode = self.random.choice(["overwrite", "append", "create"])
        action = lambda: OutputFile(client.fs, url(name), mode)  # noqa: E731
        trace = self._do(client, f"open {name} to {mode}", action, [name])
        if rules.check_code(trace, trace.outcome) == Code.OK:
            fields = {"client": client, "name": name, "mode": mode, "flushed": b""}
            self.writers.append(
                SimpleNamespace(file=trace.outcome, since=self.world.step, **fields)
            )

    def use_writer(self, *_):
        if not self.writers:
            return
        writer, data = self.random.choice(self.writers), self._data()
        name, mode = writer.name, writer.mode
        ending = self.random.choice(["flush", "flush", "flush", "close", "abort"])
        was_contested = self.world.touched[name] >= writer.since

        def action():
            writer.file.write(data)
            getattr(writer.file, ending)()

        label = f"write {len(data)} to {name}, open to {mode}, and {ending}"
        trace = self._do(writer.client, label, action, [name], _WRITES, ending != "abort")
        if ending == "abort":
            rules.check_code(trace, trace.outcome, [Code.ABORTED, Code.ALREADY_EXISTS])
        elif mode == "append":
            rules.check_append(trace, name, data, None, was_contested)
        elif writer.flushed:
            rules.check_append(trace, name, data, writer.flushed, was_contested)
        else:
            rules.check_write(trace, name, data, exclusive=mode == "create")
        writer.flushed = writer.flushed or data
        writer.since = self.world.step + (name not in trace.contested)
        if ending != "flush" or trace.outcome is not None:
            self.writers.remove(writer)

    def delete(self, client, name):
        action = lambda: client.env.delete_file(url(name)).raise_if_error()  # noqa: E731
        trace = self._do(client, f"delete {name}", action, [name], ["delete"], True)
        assert all(change.name == name for change in trace.changes)
        rules.check_delete(trace, name, trace.outcome)

    def copy(self, client, src, moves=False):
        dst = self.random.choice([name for name in NAMES if name != src])
        overwrite = self.random.random() < 0.7
        method = client.fs.rename_file if moves else client.fs.copy_file
        action = lambda: method(url(src), url(dst), overwrite=overwrite)  # noqa: E731
        label = f"{method.__name__} {src} {dst} {overwrite=}"
        trace = self._do(client, label, action, [src, dst], ["move", "rewrite", "delete"], True)
        atomic = self.site.server.quirks.move or not moves
        rules.check_copy(trace, src, dst, overwrite, moves, atomic)

    def move(self, client, src):
        self.copy(client, src, moves=True)

    def on_many(self, client, name):
        fs, kinds, which = (
            client.fs,
            ["batch", "delete", "move", "folder_rename"],
            self.random.random(),
        )
        if which < 0.4:
            names = self.random.sample(NAMES, 3)
            action = lambda: fs.delete_files([*map(url, names)])  # noqa: E731
            trace = self._do(client, f"delete {names}", action, names, kinds, True)
            rules.check_bulk_delete(trace, names)
        elif which < 0.7:
            action = lambda: fs.delete_recursively(url("d"))  # noqa: E731
            trace = self._do(client, "delete the tree d", action, NAMES[2:5], kinds, True)
            rules.check_tree_delete(trace, "d/")
        else:
            src, dst = self.random.sample(["d", "n"], 2)
            action = lambda: fs.rename_dir(url(src), url(dst))  # noqa: E731
            trace = self._do(client, f"rename {src} to {dst}", action, (), kinds, True)
            if self.site.server.folders("b"):  # An unanswered rename may still be running.
                self.world.run(client.login, lambda: [fs.list_dir("gs://b") for _ in range(3)])
            rules.check_directory_rename(trace, f"{src}/", f"{dst}/")
