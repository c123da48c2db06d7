"""GFile under the libraries that take a file object."""

import csv
import gzip
import io
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest

from tffs.gfile import GFile

BLOB = random.Random(0).randbytes(200_000)
MEMBERS = {"a.txt": b"one\r\ntwo", "dir/b.bin": BLOB}


@pytest.fixture
def path(root):
    return f"{root}/data"


def test_text_wrapper_writes_appends_and_seeks(env, path):
    for mode, line in [("wb", "één\r\n"), ("ab", "two\n")]:
        with io.TextIOWrapper(GFile(path, mode), "utf-16", newline="") as text:
            text.write(line)
    assert env.read_file(path).value == "één\r\ntwo\n".encode("utf-16")

    with io.TextIOWrapper(GFile(path, "rb"), "utf-16", newline="") as text:
        assert text.readline() == "één\r\n"
        second = text.tell()
        assert list(text) == ["two\n"]
        text.seek(second)
        assert text.read() == "two\n"


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zipfile(env, path, compression):
    with GFile(path, "wb") as file, zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in MEMBERS.items():
            archive.writestr(name, data)
    assert zipfile.ZipFile(io.BytesIO(env.read_file(path).value)).testzip() is None
    with GFile(path, "rb") as file, zipfile.ZipFile(file) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == MEMBERS


def test_a_short_file_is_no_zipfile(env, path):
    env.write_file(path, b"x").raise_if_error()
    with GFile(path, "rb") as file, pytest.raises(zipfile.BadZipFile):
        zipfile.ZipFile(file)


@pytest.mark.parametrize(("write", "read"), [("w", "r"), ("w:gz", "r"), ("w|xz", "r|*")])
def test_tarfile(path, write, read):
    with GFile(path, "wb") as file, tarfile.open(fileobj=file, mode=write) as archive:
        for name, data in MEMBERS.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    with GFile(path, "rb") as file, tarfile.open(fileobj=file, mode=read) as archive:
        assert {info.name: archive.extractfile(info).read() for info in archive} == MEMBERS


def test_gzip(env, path):
    for mode in ("wb", "ab"):
        with GFile(path, mode) as file, gzip.GzipFile(fileobj=file, mode=mode) as packed:
            packed.write(BLOB)
    assert gzip.decompress(env.read_file(path).value) == BLOB * 2
    with GFile(path, "rb") as file, gzip.open(file) as packed:
        assert packed.read() == BLOB * 2
        packed.seek(5)
        assert packed.read(5) == BLOB[5:10]


def test_csv(path):
    rows = [["name", "note"], ["é", 'a "quote", and\na line']]
    with GFile(path, "w") as file:
        csv.writer(file).writerows(rows)
    with GFile(path) as file:
        assert list(csv.reader(file)) == rows


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle(path, protocol):
    values = [{"text": "a\r\nb", "blob": BLOB, "array": bytearray(BLOB)}, range(3)]
    with GFile(path, "wb") as file:
        for value in values:
            pickle.dump(value, file, protocol)
    with GFile(path, "rb") as file:
        assert [pickle.load(file), pickle.load(file)] == values


@pytest.mark.parametrize("order", "CF")
def test_numpy_save_and_pickle(path, order):
    array = np.arange(60_000, dtype=float).reshape((300, 200), order=order)
    with GFile(path, "wb") as file:
        np.save(file, array)
        pickle.dump(array, file, protocol=5)  # Hands over the array's own buffer.
    with GFile(path, "rb") as file:
        np.testing.assert_array_equal(np.load(file), array)
        np.testing.assert_array_equal(pickle.load(file), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_savez(path, save):
    with GFile(path, "wb") as file:
        save(file, a=np.arange(50_000), b=np.eye(3))
    with GFile(path, "rb") as file, np.load(file) as arrays:
        np.testing.assert_array_equal(arrays["b"], np.eye(3))
        np.testing.assert_array_equal(arrays["a"], np.arange(50_000))


@pytest.mark.parametrize("binary", ["", "b"])
def test_numpy_text(path, binary):
    with GFile(path, f"w{binary}") as file:
        np.savetxt(file, np.eye(3))
    with GFile(path, f"r{binary}") as file:
        np.testing.assert_array_equal(np.loadtxt(file), np.eye(3))
