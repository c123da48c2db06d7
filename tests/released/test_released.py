"""What was written against a release, or stored with one, keeps working."""

import json
import pickle
import pkgutil
from pathlib import Path

import fsspec
import pytest
from support import release_record, scripts
from support.release_record import CONTENTS, ENDPOINT

import tffs
from tffs import gfile
from tffs._cli._commands import tffs as command

RECORDS = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text())


def accepts_every_call(new, old):
    """Whether the parameters `new` take each call that `old` took."""
    new, old = new.split(), old.split()

    def by_position(words):
        end = next((i for i, word in enumerate(words) if word[0] == "*"), len(words))
        return [word.rstrip("=") for word in words[:end]]

    def has(word):
        if word.startswith("*"):
            return word == "*" or any(w.count("*") == word.count("*") and w != "*" for w in new)
        return word in new or f"{word}=" in new

    required = {word for word in new if word[0] != "*" and word[-1] != "="}
    in_order = by_position(new)[: len(by_position(old))] == by_position(old)
    return in_order and all(map(has, old)) and required <= set(old)


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ("a b= c= * d= e= **rest", True),
        ("a= b= * d= **kwargs", True),
        ("a c= b= * d= **kwargs", False),
        ("a b * d= **kwargs", False),
        ("a b= * d= e **kwargs", False),
        ("a b= * d=", False),
    ],
)
def test_the_rule_for_parameters(new, accepted):
    assert accepts_every_call(new, "a b= * d= **kwargs") is accepted


def test_names_and_arguments(release):
    broken = {}
    for name, old in release["names"].items():
        new = release_record.parameters(pkgutil.resolve_name(name))
        if old is not None and (new is None or not accepts_every_call(new, old)):
            broken[name] = old, new
    assert broken == {}


def test_a_stat_unpacks_as_before():
    assert tuple(tffs.FileStat(1, 2, False)) == (1, 2, False, None, False, None)


def test_flags_and_variables(release):
    flags = release_record.flags(command)
    gone = {name: set(old) - set(flags[name]) for name, old in release["flags"].items()}
    assert not any(gone.values()), gone
    assert set(release["variables"]) <= set(release_record.variables())


def test_pickles(release, server, env):
    server.put("b", "k", CONTENTS)
    texts = {name: text.replace(ENDPOINT, server.url) for name, text in release["pickles"].items()}
    from_json = fsspec.AbstractFileSystem.from_json(texts.pop("fsspec json"))
    made = {name: pickle.loads(text.encode("latin-1")) for name, text in texts.items()}
    for fs in (from_json, made["fsspec filesystem"], made["fsspec tfgs filesystem"]):
        assert fs.cat("b/k") == CONTENTS
    assert made["fsspec ram filesystem"].ls("") == []
    assert made["fsspec file"].read() == CONTENTS[4:]
    assert made["gfile"].read() == made["gcs plugin"].read_file("gs://b/k") == CONTENTS
    assert made["ram plugin"].read_file("ram://k") == CONTENTS
    assert made["posix plugin"].is_directory("/")
    assert made["fsspec plugin"].is_directory("memory://")
    assert made["gfile stat"].length == made["stat"].value.length == len(CONTENTS)
    assert made["status"].code == made["delete result"].status.code == tffs.Code.NOT_FOUND
    assert made["read result"].data == CONTENTS[:4]
    assert isinstance(made["error"], tffs.errors.NotFoundError)
    made["gcs plugin"].close()


def test_pickles_load_in_a_process_that_has_imported_nothing(release, server):
    server.put("b", "k", CONTENTS)
    script = "import json, pickle; pickle.loads(json.loads(os.environ['TEXT']).encode('latin-1'))"
    for name in ("fsspec file", "gcs plugin", "gfile", "read result"):
        text = json.dumps(release["pickles"][name].replace(ENDPOINT, server.url))
        assert scripts.output_of(script, TEXT=text) == ""


def test_stored_objects(release, server, env):
    for name, (text, metadata) in release["stored"].items():
        server.put("b", name, text.encode(), metadata=metadata)
    server.put("b", f"stored/.tffs-tmp-{'0' * 32}", b"left by a kill")
    with gfile.GFile("gs://b/stored/log", "a") as file:
        file.write("four\n")
    assert gfile.GFile("gs://b/stored/log").read() == "one\ntwo\nthree\nfour\n"
    assert gfile.GFile("gs://b/stored/copy").read() == "one\ntwo\nthree\n"
    assert gfile.listdir("gs://b/stored") == ["copy", "empty/", "log"]
    assert "metadata" not in fsspec.filesystem("tfgs").info("b/stored/log")
    gfile.rmtree("gs://b/stored")
    assert server.names("b") == []
