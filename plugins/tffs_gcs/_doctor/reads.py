"""Checks of downloads. Those that take `probe.sample()` need no write."""

from __future__ import annotations

import gzip
import os

from tffs.errors import InvalidArgumentError, PermissionDeniedError
from tffs_gcs._api.metadata import get_call
from tffs_gcs._api.resources import crc_in_headers, decode_crc
from tffs_gcs._doctor import calls
from tffs_gcs._doctor.probe import Probe, Untried, answer, check, other_generation

_RANGE_BYTES = 1024


@check(
    "ranges",
    "a range brings exactly its bytes, with the object's size and generation",
    "reads can be wrong, fail, or download whole objects",
)
def ranges(probe: Probe) -> None:
    sample = probe.sample()
    size, length = sample.size, min(sample.size - 1, _RANGE_BYTES)

    def part(byte_range: str, start: int, end: int) -> bytes:
        what = f"bytes={byte_range}"
        reply = probe.expect(what, calls.download(sample.name, byte_range), 206)
        stated = reply.headers.get("content-range")
        probe.require(stated == f"bytes {start}-{end - 1}/{size}", f"{what} came as {stated!r}")
        is_right = sample.data is None or reply.body == sample.data[start:end]
        probe.require(is_right and len(reply.body) == end - start, f"{what} brought other bytes")
        probe.values["headers"] = sorted(reply.headers)
        generations.add(reply.headers.get("x-goog-generation"))
        return reply.body

    generations: set[str | None] = set()
    head, tail = part(f"0-{length - 1}", 0, length), part(f"-{length}", size - length, size)
    probe.require(part(f"1-{length - 1}", 1, length) == head[1:], "two ranges disagree")
    last = part(f"{size - 2}-{size + 9}", size - 2, size)
    probe.require(last == tail[-2:], "two ranges disagree")
    is_same = generations <= {str(sample.resource["generation"]), None}
    probe.require(is_same, "a range names another generation than the object's")
    probe.prefer(
        None not in generations, "ranges name no generation, so each open also asks for it"
    )
    probe.require(probe.fs.read_file(sample.name.path, 0, length) == head, "tffs read other bytes")


@check("range-ends", "a range past the end is refused", "reads near the end can be wrong")
def range_ends(probe: Probe) -> None:
    sample = probe.sample()
    past = probe.expect("such a range", calls.download(sample.name, f"{sample.size}-"), 416)
    probe.values["headers_of_416"] = sorted(past.headers)
    if sample.size <= calls.MAX_DOWNLOAD_BYTES:
        call = calls.download(sample.name, f"-{sample.size + 1}")
        reply = probe.expect("a suffix longer than the object", call, 200, 206, 416)
        probe.values["long_suffix_status"] = reply.status
        probe.require(not reply.ok or len(reply.body) == sample.size, "a long suffix came short")
        probe.prefer(
            reply.ok,
            "a suffix longer than the object is refused too, so reading the end of a small "
            "object takes one more request",
        )
    beyond = probe.fs.read_file(sample.name.path, sample.size, sample.size + 1)
    probe.require(beyond == b"", "tffs read bytes there")


@check(
    "checksums",
    "an object's CRC32C is known, and matches what is downloaded",
    "damaged reads can pass, or sound ones be DATA_LOSS",
)
def checksums(probe: Probe) -> None:
    sample = probe.sample()
    stated = probe.expect("a stat", get_call(sample.name)).json.get("crc32c")
    probe.require(stated, "the object's metadata has none")
    wanted = {"part": "0-0"}
    if sample.size <= calls.MAX_DOWNLOAD_BYTES:
        wanted |= {"whole": "", "spanning_range": "0-"}
    for kind, byte_range in wanted.items():
        reply = probe.expect("a download", calls.download(sample.name, byte_range or None))
        sent = crc_in_headers(reply.headers)
        probe.values[f"on_{kind}"] = sent is not None
        probe.require(sent in (None, decode_crc(stated)), "a download states another checksum")
        is_sound = kind == "part" or calls.crc_of(reply.body) == stated
        probe.require(is_sound, "the downloaded bytes do not match it")
    if "whole" not in wanted:
        raise Untried(f"{sample.name.path} is too large to download whole; name a smaller object")
    probe.prefer(
        probe.values["on_whole"] and probe.values["on_spanning_range"],
        "a download of a whole object can lack it, so a small read takes one more request",
    )


@check(
    "revalidation",
    "an open that names the cached generation gets 304 only if that is current",
    "cached bytes can be served after an overwrite",
)
def revalidation(probe: Probe) -> None:
    name, resource, _ = probe.sample()
    call = calls.download(name, "0-0", ifGenerationNotMatch=other_generation(resource))
    probe.expect("an outdated generation", call)
    call = calls.download(name, "0-0", ifGenerationNotMatch=resource["generation"])
    reply = probe.expect("the current generation", call, 304, 200, 206)
    probe.prefer(not reply.ok, "there is never a 304, so each open downloads its first bytes again")
    probe.values["headers_of_304"] = None if reply.ok else sorted(reply.headers)


@check(
    "pinned-reads",
    "a read that names a generation gets no other",
    "an open file can mix two versions",
)
def pinned_reads(probe: Probe) -> None:
    name, resource, _ = probe.sample()
    probe.expect("the current one", calls.download(name, "0-0", generation=resource["generation"]))
    # Without permission to list, a generation that is not there gets 403.
    reply = probe.client.call(calls.download(name, "0-0", generation=other_generation(resource)))
    probe.values["status"] = reply.status
    if reply.status not in (401, 403, 404, 412):
        says_which = reply.ok and reply.headers.get("x-goog-generation") == resource["generation"]
        probe.require(says_which, f"one that does not exist got {answer(reply)}")
        probe.prefer(False, "a read gets the newest generation; tffs notices, and reports ABORTED")


@check("missing-names", "a missing object is 404", "tffs cannot tell what exists")
def missing_names(probe: Probe) -> None:
    reply = probe.client.call(get_call(probe.survey.scratch.absent))
    probe.values["status"] = reply.status
    is_denial = reply.status in (401, 403)
    probe.require(is_denial or reply.is_missing, f"it got {answer(reply)}")
    probe.prefer(
        not is_denial,
        f"a missing object is {reply.status} for this user, so it is PERMISSION_DENIED and not "
        "NOT_FOUND; grant storage.objects.get and storage.objects.list to tell them apart",
    )


@check("empty-objects", "an empty object reads as no bytes", "empty files cannot be read")
def empty_objects(probe: Probe) -> None:
    name = probe.new_name("empty")
    probe.put(name, b"")
    for kind, byte_range in (("start", "0-"), ("suffix", "-1")):
        reply = probe.expect(f"bytes={byte_range}", calls.download(name, byte_range), 200, 206, 416)
        probe.values[f"{kind}_status"] = reply.status
    for start in (-1, 0):
        probe.require(probe.fs.read_file(name.path, start) == b"", "tffs read some")


@check(
    "gzip",
    "a gzip-encoded object is sent as stored, and tffs decodes it once",
    "gzip-encoded objects can be read wrongly",
)
def gzip_encoding(probe: Probe) -> None:
    name, text = probe.new_name("encoded.txt"), os.urandom(512).hex().encode()
    stored = gzip.compress(text)
    probe.put(name, stored, contentEncoding="gzip", contentType="text/plain")
    body = probe.expect("a range", calls.download(name, "0-9")).body
    probe.require(
        body in (stored[:10], stored, text), "a range is neither stored nor decoded bytes"
    )
    probe.prefer(
        body != text,
        "the server inflates gzip-encoded objects, so tffs holds each whole in memory, and "
        "cannot check its checksum",
    )
    probe.require(probe.fs.read_file(name.path) == text, "tffs read other bytes")


@check(
    "freshness",
    "a read, a stat and a listing see every write and delete at once",
    "programs can read old data",
)
def freshness(probe: Probe) -> None:
    directory = probe.new_name("fresh")
    name = directory.sibling(f"{directory.prefix}object")

    def expect_state(change: str, data: bytes | None, generation: object) -> None:
        probe.require(probe.contents(name) == data, f"a download missed {change}")
        stat = probe.stat(name) or {}
        probe.require(stat.get("generation") == generation, f"a stat missed {change}")
        listed = [item["generation"] for item in probe.listed(directory)]
        probe.require(listed == ([generation] if data else []), f"a listing missed {change}")

    expect_state("that nothing is there", None, None)
    for change, data in (("a new object", b"first"), ("an overwrite", b"again")):
        generation = probe.put(name, data)["generation"]
        expect_state(change, data, generation)
        probe.require(probe.fs.read_file(name.path) == data, f"tffs's read missed {change}")
    probe.expect("a delete", calls.delete(name))
    expect_state("a delete", None, None)
    call = calls.download(name, "0-0", ifGenerationNotMatch=generation)
    probe.values["revalidating_deleted_status"] = probe.expect("revalidating it", call, 404).status


@check(
    "public-cache",
    "an anonymous open gets past Google's cache of public objects",
    "anonymous reads can be as old as the object's Cache-Control allows",
    "sign in, or store objects that change with Cache-Control: no-cache",
)
def public_cache(probe: Probe) -> None:
    if probe.survey.why_no_writes and probe.client.credentials.anonymous:
        for _ in range(2):
            call = calls.download(probe.sample().name, "0-0", quotaUser=os.urandom(8).hex())
            age = int(probe.expect("a download", call).headers.get("age", 0))
            probe.require(not age, f"a URL that was never used came from a cache, {age} s old")
        raise Untried("no reply said that it came from a cache, but proof takes an overwrite")
    name = probe.new_name("public")
    anonymous = probe.fs.with_settings(credentials="anon", requester_pays=False)
    probe.put(name, b"first")
    try:
        anonymous.read_file(name.path)
    except (PermissionDeniedError, InvalidArgumentError):  # The second: the requester must pay.
        raise Untried("new objects here are not public, so that cache has none") from None
    probe.put(name, b"again")
    probe.require(anonymous.read_file(name.path) == b"again", "it missed an overwrite")
