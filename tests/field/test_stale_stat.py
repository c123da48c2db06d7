"""The stat cache remembers an object that a directory has since replaced."""

import pytest
from support.simulation.copying import command

from tffs import gfile
from tffs.fsspec import GsFileSystem

_MOVES = {
    "command": lambda src, dst: command("mv", src, dst),
    "fsspec": lambda src, dst: GsFileSystem().mv(src, dst, recursive=True),
    "gfile": gfile.rename,
}


@pytest.mark.parametrize("door", _MOVES)
def test_a_tree_moves_that_has_replaced_a_remembered_object(server, env, door):
    server.put("b", "t", b"old")
    assert env.get_file_size("gs://b/t").value == 3
    server.delete("b", "t")
    server.put("b", "t/f", b"new")
    _MOVES[door]("gs://b/t", "gs://b/u")
    assert server.names("b") == ["u/f"]
