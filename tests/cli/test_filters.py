"""`--exclude` and `--include`, as users of git, rsync, gcloud and the shell type them."""

import os
from pathlib import Path

import pytest
from support.cli_trees import read_bucket, read_local, under, write_bucket, write_local

PROJECT = dict.fromkeys([".git/HEAD", "a.py", "a.log", "keep.log", "sub/a.py", "sub/b.log"], b"x")


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--exclude .git --exclude *.log", ["a.py", "sub/a.py"]),
        ("--exclude .git/ --exclude /a.* --exclude sub/*.log", ["keep.log", "sub/a.py"]),
        ("--include *.py", ["a.py", "sub/a.py"]),
        ("--include *.py --exclude sub", ["a.py"]),
        ("--include *.py --exclude *", ["a.py", "sub/a.py"]),
        ("--exclude *.* --include keep.log", ["keep.log"]),
        ("--exclude .git --exclude *.log --exclude !keep.log", ["a.py", "keep.log", "sub/a.py"]),
        ("--exclude ./sub --exclude ./.git/ --exclude *.{py,pyc}", ["a.log", "keep.log"]),
        ("--exclude a.log --include *.log", ["keep.log", "sub/b.log"]),
        ("--exclude sub/ --include */ --include *.log --exclude *", ["a.log", "keep.log"]),
    ],
)
@pytest.mark.parametrize("root", ["", "gs://b/"])
def test_every_verb_chooses_alike(tffs, server, root, options, chosen):
    def there(top):
        lines = tffs("ls", f"{root}{top}/**").lines
        return [line.removeprefix(f"{root}{top}/") for line in lines]

    options = options.split()
    for top in ("d", "e"):
        write_local(under(top, PROJECT))
        write_bucket(server, under(top, PROJECT))
    assert tffs("du", "-s", *options, f"{root}d").out.split()[0] == str(len(chosen))
    for verb in ("cp", "sync", "mv"):
        tffs(verb, "-r", *options, f"{root}d", f"{root}{verb}")
        assert there(verb) == chosen
    tffs("rm", "-r", *options, f"{root}e")
    assert there("d") == there("e") == sorted(PROJECT.keys() - chosen)


def test_what_is_excluded_is_not_listed_and_leaves_no_directory(tffs, server, mocker):
    write_local(PROJECT)
    listed = mocker.spy(os, "scandir")
    tffs("cp", "-r", "--exclude", ".git", "--exclude", "sub/*", ".", "gs://b")
    assert server.names("b") == ["a.log", "a.py", "keep.log"]
    assert not any(".git" in str(call) for call in listed.call_args_list)


@pytest.mark.parametrize("sources", [["*"], [".git", "a.py", "a.log", "keep.log", "sub"]])
def test_several_sources_are_matched_by_their_own_names(tffs, sources):
    write_local(PROJECT)
    tffs("rm", "-r", "--include", "*.log", "--exclude", "sub", "--exclude", "keep.*", *sources)
    assert read_local().keys() == PROJECT.keys() - {"a.log"}


@pytest.mark.parametrize("target", ["to", "gs://b/to"])
def test_sync_delete_spares_what_is_excluded(tffs, server, target):
    write_local({"d/f": b"1"})
    old = {"to/extra": b"", "to/logs/a.log": b"", "to/logs/b": b""}
    write_local(old)
    write_bucket(server, old)
    tffs("-m", "rsync", "--delete", "--exclude", "*.log", "d", target)
    assert tffs("ls", f"{target}/**").lines == [f"{target}/f", f"{target}/logs/a.log"]


def test_an_exception_before_its_rule_is_read_as_in_rsync(tffs):
    write_local(under("d", PROJECT))
    tffs("rsync", "--include", "keep.log", "--exclude", "*.log", "d", "e")
    assert read_local("e").keys() == PROJECT.keys() - {"a.log", "sub/b.log"}


@pytest.mark.parametrize("root", ["", "gs://b/"])
@pytest.mark.parametrize("pattern", ["d/**", "d/*/*", "d/{sub/a.py,sub/b.log,.git/HEAD}"])
def test_a_match_is_spared_by_the_directory_that_it_is_in(tffs, server, root, pattern):
    write_local(under("d", PROJECT))
    write_bucket(server, under("d", PROJECT))
    tffs("rm", root + pattern, "--exclude", "sub/")
    left = read_bucket(server) if root else read_local()
    assert left.keys() >= {"d/sub/a.py", "d/sub/b.log"} and "d/.git/HEAD" not in left


@pytest.mark.parametrize("source", ["keep", "keep/"])
def test_rm_spares_an_excluded_directory_that_is_named_alone(tffs, source):
    write_local({"keep/f": b"1"})
    tffs("rm", "-r", source, "--exclude", "keep")
    assert read_local() == {"keep/f": b"1"}


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("rm -r d --exclude d/sub", "write '/sub'"),
        ("rm -r ./d/ --exclude ./d/sub/", "write '/sub'"),
        ("rm -r d --exclude CWD/d/sub", "write '/sub'"),
        ("rm -r ../HERE/d --exclude ../HERE/d/sub", "write '/sub'"),
        ("rm -r d/* --exclude d/sub", "write '/sub'"),
        ("rm -r d/sub --exclude d/sub", "write '/sub'"),
        ("rm d/a.py d/a.log --exclude d/a.py", "write '/a.py'"),
        ("rm -r gs://b/d --exclude d/sub", "write '/sub'"),
        ("rm -r gs://b/d --exclude gs://b/d/sub", "no URL"),
        ("mv d e --exclude d/sub", "write '/sub'"),
        ("sync --delete d/.git d/sub --exclude d/sub/a.py", "write '/a.py'"),
        (r"sync --delete d/sub gs://b/d --exclude .*\.log$", "regular expression"),
        ("rm -r d --exclude a.py|a.log", "regular expression"),
        ("rm -r d --exclude *.py,*.log", "repeat the option"),
        ("rm -r d --exclude sub/ --include *.log", "put it first"),
        ("rm -r d --include keep.log --exclude *.log", "put it first"),
    ],
)
def test_a_pattern_that_would_not_spare_what_was_meant_is_refused(tffs, server, line, remedy):
    tree = under("d", PROJECT)
    write_local(tree)
    write_bucket(server, tree)
    here = Path.cwd()
    words = [word.replace("CWD", str(here)).replace("HERE", here.name) for word in line.split()]
    outcome = tffs(*words, ok=False)
    assert outcome.code == 2 and remedy in outcome.err
    assert read_local() == read_bucket(server) == tree


def test_what_only_resembles_a_mistake_is_matched(tffs):
    kept = dict.fromkeys(["d/d/f", "d/a,b", "d/{x,y}", "d/a|b$", "d/k[1]", "d/k1"], b"")
    write_local({**kept, "d/f": b""})
    patterns = ["d/f", r"a\,b", "{x,y}", "k[1]", r"a\|b\$"]
    tffs("rm", "-r", "d", *(f"--exclude={pattern}" for pattern in patterns))
    assert read_local() == kept


def test_a_pattern_may_begin_like_the_target(tffs, server):
    write_local({"f": b""})
    tffs("sync", ".", "gs://b/logs", "--exclude", "logs/*")
    assert server.names("b") == ["logs/f"]
