"""What a seed chooses for a program: its bucket and clients, and each step's faults and rivals."""

import random
from dataclasses import dataclass, field

from support import simulation_rules as rules
from support.gcs_site import KIB, NOISE, PART, Site, write
from support.simulation_world import Mishap, Rival, World

import tffs
from tffs_fakes import Fault, Quirks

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


class Stage:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        quirks = {name: value for name, value in _QUIRKS.items() if chance.random() < 0.2}
        options = {name: chance.random() < 0.2 for name in ("hierarchical", "versioning")}
        quirks["move"] = chance.random() < 0.6
        self.sizes = chance.choice([[10, 11, 12, 13, 5 * KIB, 40 * KIB]] * 2 + [[20 * KIB]])
        self.rivalries = chance.sample(["put", "delete", "append", "replace"], chance.randint(1, 4))
        in_parts = chance.random() < 0.04
        self.part_size = PART if in_parts else 512 * KIB
        self.faults = _FAULTS + [Fault.flip_reply_bit()] * 4 * (chance.random() < 0.25)
        self.site = Site({}, Quirks(**quirks, xml_multipart=in_parts), **options)
        self.world = World(self.site)
        self.story = [f"{quirks} {options}"]
        self.clients = [self._new_client() for _ in range(3)]
        self.rival = self.site.client()
        self.readers, self.writers = [], []
        self.codes = []
        self.leftovers = 0, 0

    def _new_client(self):
        pick = self.random.choice
        settings = {
            "block_size": pick([0, 4 * KIB, 4 * KIB, 64 * KIB]),
            "max_bytes": pick([8 * KIB, 64 * KIB, 1 << 28]),
            "max_staleness": pick([0, 3]),
            "revalidate_after": pick([0, 10]),
            "stat_cache_max_age": pick([0, 5, 5, 10]),
            "max_retries": 6,
        }
        env, fs = tffs.Env(clock=self.site.clock), self.site.client(**settings)
        env.register_file_system("gs", fs, replace=True).raise_if_error()
        self.story.append(f"user{len(self.site.logins) - 1}: {settings}")
        return Client(env, fs, self.site.logins[-1], settings)

    def abort_writers(self):
        while self.writers:
            self.writers.pop().file.abort()

    def _data(self, large=True):
        """Bytes that no other write has."""
        size = self.random.choice(self.sizes)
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
        if changes and names and chance.random() < 0.25:  # The hardest case comes often.
            mishaps = [Mishap(Fault.lost_reply(), kind, 0, False) for kind in kinds]
            rivals.append(self._new_rival(chance.choice(names))._replace(at=None, after=True))
        self.story.append(f"{self.world.step + 1}. {client.login.user}: {label}")
        self.site.server.requests.clear()
        trace = self.world.run(client.login, action, mishaps, rivals)
        faults = [(m.fault.action, m.fault.code, *m[1:]) for m in trace.mishaps]
        requests = [
            f"{r.kind}:{r.status}" for r in self.site.server.requests if client.login.sent(r)
        ]
        self.story.append(f"    {faults} {' '.join(requests[:20])} -> {trace.outcome!r:.150}")
        self.codes.append(rules.code_of(trace.outcome))
        self._check_leftovers(trace)
        client.saw_damage |= trace.met("flip_reply_bit")
        assert changes or not trace.changes, "it changed the bucket"
        client.wrote.update((change.name, self.world.step) for change in trace.changes)
        self.world.touched.update((name, self.world.step) for name in names if changes)
        self.world.touched.update((name, self.world.step) for name in trace.contested)
        return trace

    def _check_leftovers(self, trace):
        """An outage may keep the clean-up from the server, and a start may go unanswered."""
        leftovers = self.site.leftovers()
        empty = sum(not upload.parts for upload in self.site.server.open_uploads)
        (held_before, empty_before), self.leftovers = (
            self.leftovers,
            (len(leftovers) - empty, empty),
        )
        assert trace.outage or len(leftovers) - empty <= held_before, f"it left {leftovers}"
        assert trace.outage or trace.in_doubt or empty <= empty_before, f"it left {leftovers}"

    def _new_rival(self, name):
        how = self.random.choice(self.rivalries)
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

        return Rival(
            self.random.choice([None, None, None, 0, 1, 1, 2, 3]), self.random.random() < 0.7, act
        )
