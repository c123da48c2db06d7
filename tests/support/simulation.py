"""One seeded random program: clients that work on a few names, among faults and rivals."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

from support import simulation_rules as rules
from support.gcs_site import KIB, write
from support.simulation_stage import NAMES, Stage, url

from tffs import Code
from tffs._files.output import OutputFile

STEPS = 50
_WRITES = ("insert", "compose", "resumable_chunk")
# A program that keeps to a few kinds of step reaches their rare cases sooner.
_THEMES = [
    "read read_handle read_handle stat list wait open_reader write create append append "
    "open_writer use_writer use_writer delete copy move on_many",
    "read read read read stat stat stat stat wait write move",
    "open_reader read_handle read_handle read_handle read write wait",
    "open_writer use_writer use_writer use_writer use_writer use_writer append create",
    "move move move copy delete delete on_many list write create stat",
]


def simulate(seed):
    """Run a program. A failure's message has its steps."""
    # Backoff is at its longest, so that the clock does not depend on chance.
    steady = SimpleNamespace(uniform=lambda _, longest: longest)
    program = Program(seed)
    with (
        program.site,
        mock.patch("tffs_gcs._api.retry._jitter", steady),
        mock.patch("tffs_gcs._write.upload.FIRST_PART_BYTES", program.part_size),
    ):
        try:
            program.run()
        except AssertionError as error:
            story = "\n".join(program.story)
            raise AssertionError(f"seed {seed}: {error}\n{story}") from error
        finally:
            program.abort_writers()
    return program


class Program(Stage):
    def run(self):
        for name in NAMES[1:4]:
            self.site.put({name: self._data()})
        self.world.observe()
        steps = self.random.choice(_THEMES).split()
        while self.world.step < STEPS:
            # Most steps go to a few names, so that they meet.
            name = self.random.choice(self.random.choice([NAMES, NAMES[1:3], NAMES[2:3]]))
            getattr(self, self.random.choice(steps))(self.random.choice(self.clients), name)

    def _acceptable(self, client, name, setting):
        """The old values that the client's setting lets it see now."""
        seconds = client.settings[setting]
        if not seconds:
            return []
        return self.world.recent_values(name, seconds, client.wrote.get(name, 0))

    def wait(self, _client, _name):
        self.site.clock.advance(self.random.choice([3, 6, 11]))
        self.story.append(f"the time is {self.site.clock.monotonic()}")

    # Looking

    def read(self, client, name):
        start, end = self.random.choice(
            [(0, None)] * 3 + [(5, 9 * KIB), (-20, None), (9 * KIB, -1)]
        )
        stale = self._acceptable(client, name, "revalidate_after")
        action = partial(client.fs.read_file, url(name), start, end)
        trace = self._do(client, f"read {name}[{start}:{end}]", action, [name], ["read"])
        is_unchecked = client.saw_damage and (start, end) != (0, None)
        explained = rules.absence(trace, name) + [Code.DATA_LOSS] * is_unchecked
        if rules.check_code(trace, trace.outcome, explained) == Code.OK and not is_unchecked:
            allowed = [v[start:end] for v in stale + trace.values(name) if v is not None]
            assert trace.outcome in allowed, "a read was stale, mixed or wrong"

    def stat(self, client, name):
        stale = self._acceptable(client, name, "stat_cache_max_age")

        def action():
            return client.env.get_file_size(url(name)).value

        trace = self._do(client, f"stat {name}", action, [name])
        if rules.check_code(trace, trace.outcome, rules.absence(trace, name)) == Code.OK:
            sizes = [len(v) for v in stale + trace.values(name) if v is not None]
            assert trace.outcome in sizes, "a stat was too old"

    def open_reader(self, client, name):
        stale = self._acceptable(client, name, "revalidate_after")

        def action():
            return client.env.new_random_access_file(url(name)).value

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
        action = partial(write, client.fs, url(name), data, mode)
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
        mode = self.random.choice(["overwrite", "overwrite", "append", "create"])
        action = partial(OutputFile, client.fs, url(name), mode)
        trace = self._do(client, f"open {name} to {mode}", action, [name])
        if rules.check_code(trace, trace.outcome) == Code.OK:
            fields = {"client": client, "name": name, "mode": mode, "flushed": b""}
            self.writers.append(
                SimpleNamespace(file=trace.outcome, since=self.world.step, **fields)
            )

    def use_writer(self, *_):
        if not self.writers:
            return
        writer, data = self.random.choice(self.writers[-2:]), self._data()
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

        def action():
            return client.env.delete_file(url(name)).raise_if_error()

        trace = self._do(client, f"delete {name}", action, [name], ["delete"], True)
        assert all(change.name == name for change in trace.changes)
        rules.check_delete(trace, name, trace.outcome)

    def copy(self, client, src, moves=False):
        dst = self.random.choice([name for name in NAMES if name != src])
        overwrite = self.random.random() < 0.7
        method = client.fs.rename_file if moves else client.fs.copy_file
        action = partial(method, url(src), url(dst), overwrite=overwrite)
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
            action = partial(fs.delete_files, [*map(url, names)])
            trace = self._do(client, f"delete {names}", action, names, kinds, True)
            rules.check_bulk_delete(trace, names)
        elif which < 0.7:
            action = partial(fs.delete_recursively, url("d"))
            trace = self._do(client, "delete the tree d", action, NAMES[2:5], kinds, True)
            rules.check_tree_delete(trace, "d/")
        else:
            src, dst = self.random.sample(["d", "n"], 2)
            action = partial(fs.rename_dir, url(src), url(dst))
            trace = self._do(client, f"rename {src} to {dst}", action, (), kinds, True)
            if self.site.server.folders("b"):  # An unanswered rename may still be running.
                self.world.run(client.login, lambda: [fs.list_dir("gs://b") for _ in range(3)])
            rules.check_directory_rename(trace, f"{src}/", f"{dst}/")
