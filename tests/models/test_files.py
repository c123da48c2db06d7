"""Which files and tensors make up a model, and which headers are refused. It needs no torch."""

import json
from contextlib import ExitStack

import pytest
from support import scripts

from tffs import errors
from tffs._env import default_registry
from tffs.torch._model import open_model
from tffs_fakes import Fault

TOP = "gs://b/m"
INDEX = "model.safetensors.index.json"


def packed(header, body=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def entry(shape=(4,), offsets=(0, 4), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def holding(*names):
    header = {name: entry(offsets=(4 * at, 4 * at + 4)) for at, name in enumerate(names)}
    return packed(header, bytes(4 * len(names)))


def index_of(**homes):
    return json.dumps({"weight_map": homes}).encode()


@pytest.fixture
def model(server, env):
    """Stores files, and gives the names of the tensors that each would be read for."""

    def find(files, names=None, path=TOP):
        for name, data in files.items():
            server.put("b", f"m/{name}", data)
        with ExitStack() as stack:
            opened = open_model(default_registry().resolve(path), names, stack)
        return {file.location.name: [tensor.name for tensor in file.tensors] for file in opened}

    return find


LIES = {
    "only 3 bytes": b"abc",
    "the limit is 100000000": (100_000_001).to_bytes(8, "little") + b"{}",
    "claims 99 bytes, but the file has 10": (99).to_bytes(8, "little") + b"{}",
    "does not parse": packed(b""),
    "can't decode": packed(b'{"\xff": 1}'),
    "JSON array": packed(b"[" * 100_000),
    "not an object": packed([]),
    "'a' twice": packed(b'{"a": 1, "a": 2}'),
    "__metadata__": packed({"__metadata__": {"a": 1}}),
    "'none' has no valid": packed({"none": None}),
    "'minus' has no valid": packed({"minus": entry((-2, -2))}, bytes(4)),
    "'float' has no valid": packed({"float": entry((4.0,))}, bytes(4)),
    "'true' has no valid": packed({"true": entry((True, 4))}, bytes(4)),
    "'three' has no valid": packed({"three": entry(offsets=(0, 4, 8))}, bytes(4)),
    "unknown dtype 'F128'": packed({"a": entry(dtype="F128")}, bytes(4)),
    "unknown dtype": packed({"a": entry(dtype=[])}, bytes(4)),
    "'wide' has a shape and dtype": packed({"wide": entry((1 << 40,))}, bytes(4)),
    "'back' has a shape and dtype": packed({"back": entry(offsets=(4, 0))}, bytes(4)),
    "'half' has a shape and dtype": packed({"half": entry((3,), (0, 1), "F4")}, bytes(1)),
    "too large": packed({"a": entry((0, 1 << 63), (0, 0))}),
    "'b' overlaps": packed({"a": entry(), "b": entry()}, bytes(4)),
    "follows a gap": packed({"a": entry(offsets=(4, 8))}, bytes(8)),
    "describes 1099511627": packed({"a": entry((1 << 40,), (0, 1 << 40))}, bytes(4)),
    "but the file has": holding("a") + b"more",
}


@pytest.mark.parametrize("words", LIES)
def test_a_header_that_lies_is_refused_by_name(model, words):
    with pytest.raises(errors.DataLossError, match=f"{TOP}/x.safetensors; .*{words}"):
        model({"x.safetensors": LIES[words]})


def test_a_directory_without_an_index(model):
    files = {"1.safetensors": holding("a", "b"), "2.safetensors": holding("c")}
    others = {"._1.safetensors": b"", "config.json": b"", "old/1.safetensors": holding("a")}
    expected = {"1.safetensors": ["a", "b"], "2.safetensors": ["c"]}
    assert model(files | others) == model({}, path=f"{TOP}/") == expected
    assert model({}, {"b"}) == {"1.safetensors": ["b"], "2.safetensors": []}
    with pytest.raises(errors.InvalidArgumentError, match=r"no tensors named \['y', 'z'\]"):
        model({}, {"a", "y", "z"})
    with pytest.raises(errors.FailedPreconditionError, match=r"'c' is in both '2.*' and '3.*'"):
        model({"3.safetensors": holding("c")})


def test_a_name_does_not_decide_between_file_and_directory(model):
    assert model({"plain": holding("a")}, path=f"{TOP}/plain") == {"plain": ["a"]}
    found = model({"d.safetensors/1.safetensors": holding("b")}, path=f"{TOP}/d.safetensors")
    assert found == {"1.safetensors": ["b"]}


def test_the_index_says_which_files_count(model, server):
    files = {
        INDEX: index_of(a="1.safetensors", b="./parts/2.safetensors"),
        "1.safetensors": holding("a", "b", "extra"),
        "parts/2.safetensors": holding("b"),
        "consolidated.safetensors": holding("a", "b"),
        "consolidated.safetensors.index.json": index_of(a="consolidated.safetensors"),
    }
    expected = {"1.safetensors": ["a", "extra"], "2.safetensors": ["b"]}
    assert model(files) == model({}, path=f"{TOP}/{INDEX}") == expected
    server.requests.clear()
    assert model({}, {"b"}) == {"2.safetensors": ["b"]}
    assert "m/1.safetensors" not in {record.name for record in server.requests}


@pytest.mark.parametrize(
    ("files", "error", "words"),
    [
        ({"config.json": b""}, errors.NotFoundError, "holds no .safetensors"),
        ({}, errors.NotFoundError, TOP),
        ({INDEX: b"{"}, errors.DataLossError, f"{INDEX}; .*does not parse"),
        ({INDEX: b"{}"}, errors.DataLossError, "no weight_map"),
        ({INDEX: index_of(a=1)}, errors.DataLossError, "no weight_map"),
        ({INDEX: index_of(a="gone")}, errors.NotFoundError, "m/gone"),
        ({INDEX: index_of(a="1"), "1": holding("b")}, errors.DataLossError, "m/1; .*'a'.*lacks"),
        ({f"a-{INDEX}": b"", f"b-{INDEX}": b""}, errors.FailedPreconditionError, "several indexes"),
    ],
)
def test_a_directory_that_is_no_model(model, files, error, words):
    with pytest.raises(error, match=words):
        model(files)


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/x", "gs://b/x", "x::ram://x", "%2e%2e/x", "..\\x", "", "x\0"]
)
def test_an_index_cannot_lead_out_of_its_directory(model, server, name):
    server.put("b", "x", holding("a"))
    with pytest.raises(errors.DataLossError, match=f"{INDEX}; .*outside its directory"):
        model({INDEX: index_of(a=name)})
    assert {record.name for record in server.requests if record.kind == "read"} == {f"m/{INDEX}"}


def test_files_of_two_saves_are_not_mixed(model, server):
    replace = Fault.call(lambda: server.put("b", "m/1.safetensors", holding("a")), after=True)
    server.inject(replace, kind="read", name="m/1.safetensors")
    with pytest.raises(errors.AbortedError, match=r"m/1\.safetensors"):
        model({"1.safetensors": holding("a"), "2.safetensors": holding("b")})


def test_an_index_in_the_working_directory(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / INDEX).write_bytes(index_of(a="1"))
    (tmp_path / "1").write_bytes(holding("a"))
    assert model({}, path=INDEX) == model({}, path=".") == model({}, path=tmp_path) == {"1": ["a"]}


def test_torch_is_imported_only_on_use_and_named_if_missing():
    script = """
        import tffs.torch
        print("torch" in sys.modules)
        sys.modules["torch"] = None
        try:
            tffs.torch.load_safetensors
        except ImportError as error:
            print(error)
    """
    first, second = scripts.output_of(script).splitlines()
    assert first == "False" and "tffs-storage[torch]" in second
