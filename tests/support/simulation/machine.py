"""Steps around the disk cache: other processes, kills, damage, prefetch and local copies."""

import multiprocessing
import os
import shutil
import warnings
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from support.gcs_site import KIB, outcome_of
from support.simulation import reading, rules
from support.simulation.world import Rival

import tffs
from tffs import Code

_FORK = multiprocessing.get_context("fork")


def put_large(stage, _client, name):
    """An object that takes several requests, so that processes can share them."""
    stage.world.put(name, stage.data(stage.random.choice([70, 300, 700, 1500]) * KIB))
    stage.tell(f"{name} is large")


def _new_damage(stage):
    """What a cleaner, a bad disk or a power cut does to one file of the cache."""
    how = stage.random.choice(["delete", "cut", "swap", "wipe", *["zero", "flip"] * 3])
    which, other, where = (stage.random.random() for _ in range(3))

    def act():
        files = [Path(top, name) for top, _, names in os.walk(stage.cache) for name in names]
        stage.local_copies.clear()  # They are files of the cache too.
        with suppress(FileNotFoundError, IndexError):  # A running process may evict any file.
            # The newest are the likeliest to be read again.
            files.sort(key=lambda file: file.lstat().st_mtime_ns, reverse=True)
            path, second = files[int(which**2 * len(files))], files[int(other * len(files))]
            stage.tell(f"    damage: {how} {path.relative_to(stage.cache)}")
            _damage(how, path, second, where, stage.cache)

    return act


def _damage(how, path, second, where, cache):
    if how == "wipe":
        shutil.rmtree(cache, ignore_errors=True)
    elif how == "delete":
        path.unlink()
    elif how == "swap":
        spare = second.rename(f"{second}.spare")
        with suppress(FileNotFoundError):
            path.rename(second)
        spare.rename(path)
    else:
        mode = path.stat().st_mode
        path.chmod(0o600)
        with path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            at = file.seek(int(where * size))
            if how == "cut":
                file.truncate()
            elif how == "zero":
                file.write(bytes(size - at))
            elif byte := file.read(1):
                os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), at)
        path.chmod(mode)


def damage(stage, *_):
    _new_damage(stage)()


def reread(stage, client, name):
    """Read as a new process would, with nothing in memory, before and after some damage."""
    for is_last in (False, False, True):
        if is_last:
            damage(stage)
        client.env.flush_caches()
        reading.read(stage, client, name)


def _work(stage, client, reads, is_new, pipe):
    """A worker process. A new one has nothing in memory, like one that was not forked."""
    stage.site.clock.sleep = bool  # The model's time stands still in the parent.
    if is_new:
        client.env.flush_caches()
    for read in reads:
        pipe.send(outcome_of(read.action))


def workers(stage, client, name):
    """Processes read the same files at once, and one may be killed."""
    chance = stage.random
    names = [name, *chance.choices(stage.names[:3], k=3)]
    plans = [[reading.new_read(stage, client, each) for each in names] for _ in range(3)]
    are_new = [chance.random() < 0.8 for _ in plans]
    stale = {each: stage.stale_values(client, each) for each in names}
    processes, killed = [], []

    def kill():
        stage.tell("    the first worker is killed")
        killed.append(processes[0])
        processes[0].kill()

    def results_of(pipe):
        with pipe, suppress(EOFError, OSError):  # A killed worker may leave half a message.
            while True:
                yield pipe.recv()

    def action():
        pipes = []
        for reads, is_new in zip(plans, are_new, strict=True):
            ours, theirs = _FORK.Pipe(duplex=False)
            process = _FORK.Process(target=_work, args=(stage, client, reads, is_new, theirs))
            with theirs, warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.
                process.start()
            processes.append(process)
            pipes.append(ours)
        results = [list(results_of(pipe)) for pipe in pipes]
        for process in processes:
            process.join()
        return results

    acts = [kill] * (chance.random() < 0.4) + [_new_damage(stage)] * (chance.random() < 0.4)
    has_begun = lambda _: bool(processes)  # noqa: E731
    rivals = [
        Rival(None, act, chance.randrange(6), chance.random() < 0.5, has_begun) for act in acts
    ]
    label = f"workers do {[[read.label for read in reads] for reads in plans]}, {are_new=}"
    trace = stage.do(client, label, action, names, ["read"], rivals=rivals, calls=0)
    for process, reads, outcomes in zip(processes, plans, trace.outcome, strict=True):
        assert process.exitcode == 0 or process in killed, f"a worker died: {process.exitcode}"
        stage.operations[stage.kind] += len(outcomes)
        for read, outcome in zip(reads, outcomes, strict=False):
            reading.check_read(trace, client, read, outcome, stale[read.name])


def prefetch(stage, client, name):
    """A loop over prefetched files, which may stop early."""
    names = [name, *stage.random.choices(stage.names, k=3)]
    reads = [reading.new_read(stage, client, each) for each in names[: stage.random.randint(2, 4)]]
    stale = {each: stage.stale_values(client, each) for each in names}

    def action():
        paths = tffs.prefetch(map(stage.path, names))
        return [(next(paths), outcome_of(read.action)) for read in reads]

    label = f"prefetch {names} for {[read.label for read in reads]}"
    trace = stage.do(client, label, action, names, ["read"], calls=len(reads))
    rules.check_code(trace, trace.outcome)
    for read, (path, outcome) in zip(reads, trace.outcome, strict=True):
        assert path == stage.path(read.name), "prefetch changed the order"
        reading.check_read(trace, client, read, outcome, stale[read.name])


def _files_at(path, name):
    top = Path(path)
    if top.is_file():
        return {name: top.read_bytes()}
    return {f"{name}/{p.relative_to(top)}": p.read_bytes() for p in top.rglob("*") if p.is_file()}


def local_path(stage, client, name):
    name = stage.random.choice([name, name, "d"])
    inside = [each for each in stage.names if each == name or each.startswith(f"{name}/")]
    stale = {each: stage.stale_values(client, each) for each in inside}
    is_brief = stage.random.random() < 0.5

    def action():
        with ExitStack() as stack:
            url = stage.path(name)
            path = stack.enter_context(tffs.as_file(url)) if is_brief else tffs.local_path(url)
            return path, _files_at(path, name)

    trace = stage.do(client, f"a local copy of {name}, {is_brief=}", action, inside, ["read"])
    always = {each for each in inside if None not in trace.values(each)}
    explained = [Code.NOT_FOUND] * (not always) + [Code.DATA_LOSS] * client.saw_damage
    if trace.contested or any(stale.values()):
        explained += [Code.ABORTED] + [Code.NOT_FOUND] * (name == "d")
    if rules.check_code(trace, trace.outcome, explained) == Code.OK:
        path, files = trace.outcome
        assert always <= set(files) <= set(inside), "a local copy lacks a file, or made one up"
        for each, data in files.items():
            assert data in stale[each] + trace.values(each), "a local copy is stale or wrong"
        if not is_brief:
            stage.local_copies.append((partial(_files_at, path, name), files))
    for read_again, files in stage.local_copies[-3:]:
        assert read_again() == files, "a local copy changed"
