"""A reply is lost, and another writer acts before the retry. Nothing is doubled or destroyed."""

import threading

import pytest
from support.gcs_operations import DST, LARGE, K
from support.gcs_site import FORGETFUL, PART, Site, use_parts_of, write

from tffs import errors
from tffs._files.output import OutputFile
from tffs_fakes import Fault, Quirks

SIZES = pytest.mark.parametrize("data", [b"mine", LARGE], ids=["small", "large"])


@pytest.fixture(
    params=[
        Quirks(**FORGETFUL),
        Quirks(**FORGETFUL, repeated_move_status=412, repeated_compose_status=404),
    ],
    ids=["usual statuses", "other statuses"],
)
def site(request, monkeypatch):
    use_parts_of(monkeypatch, PART)
    with Site({"k": b"old"}, request.param) as site:
        site.fs, site.rival = site.client(), site.client()
        yield site
        assert site.leftovers() == []


def meet(site, kind, rival, fault=None, skip=0):
    """After our request of this kind, and before we hear of it, the rival acts."""
    ours = {"kind": kind, "when": site.logins[0].sent, "skip": skip}
    if fault is not None:
        site.server.inject(fault, **ours)
    site.server.inject(Fault.call(rival, after=True), **ours)


def putting(site, name):
    return lambda: site.put({name: b"theirs"})


def appending(site, path=K, times=1):
    return lambda: [write(site.rival, path, b"+theirs", "append") for _ in range(times)]


def meet_create(site, data, rival, fault):
    meet(
        site, *(("resumable_chunk", rival, fault, 1) if data is LARGE else ("insert", rival, fault))
    )


class TestOverwrite:
    def test_the_last_to_arrive_wins(self, site):
        meet(site, "insert", putting(site, "k"), Fault.lost_reply())
        write(site.fs, K, b"mine")
        assert site.files() == {"k": b"mine"}

    def test_parts_that_were_replaced_are_unknown(self, site):
        meet(site, "parts_finish", putting(site, "k"), Fault.lost_reply())
        with pytest.raises(errors.UnknownError):
            write(site.fs, K, LARGE)
        assert site.files() == {"k": b"theirs"}


class TestCreate:
    @SIZES
    def test_ours_is_recognised_under_an_append(self, site, data):
        meet_create(site, data, appending(site, DST), Fault.lost_reply())
        write(site.fs, DST, data, "create")
        assert site.files()["dst"] == data + b"+theirs"

    @SIZES
    def test_equal_contents_do_not_make_it_ours(self, site, data):
        meet_create(site, data, lambda: write(site.rival, DST, data, "create"), Fault.reset())
        with pytest.raises(errors.AlreadyExistsError):
            write(site.fs, DST, data, "create")

    def test_an_unsigned_object_leaves_it_unknown(self, site):
        meet(site, "insert", putting(site, "dst"), Fault.lost_reply())
        with pytest.raises(errors.UnknownError) as caught:
            write(site.fs, DST, b"mine", "create")
        assert isinstance(caught.value, FileExistsError)
        assert site.files()["dst"] == b"theirs"

    def test_an_upload_url_proves_success_even_then(self, site):
        meet_create(site, LARGE, putting(site, "dst"), Fault.lost_reply())
        write(site.fs, DST, LARGE, "create")
        assert site.files()["dst"] == b"theirs"


class TestAppend:
    @SIZES
    @pytest.mark.parametrize("landed", [True, False])
    def test_both_land_once(self, site, data, landed):
        meet(site, "compose", appending(site), Fault.lost_reply() if landed else Fault.reset())
        write(site.fs, K, data, "append")
        assert site.files() == {"k": b"old" + (data + b"+theirs" if landed else b"+theirs" + data)}

    def test_47_later_appends_leave_the_proof(self, site):
        meet(site, "compose", appending(site, times=47), Fault.lost_reply())
        write(site.fs, K, b"+mine", "append")
        assert site.files() == {"k": b"old+mine" + b"+theirs" * 47}

    @pytest.mark.parametrize("path, kind", [(K, "compose"), (DST, "insert")])
    def test_48_leave_it_unknown(self, site, path, kind):
        meet(site, kind, appending(site, path, times=48), Fault.lost_reply())
        with pytest.raises(errors.UnknownError):
            write(site.fs, path, b"+mine", "append")
        assert site.fs.read_file(path).count(b"+mine") == 1

    @pytest.mark.parametrize("left", [{"k": b"theirs"}, {}], ids=["replaced", "deleted"])
    def test_it_is_not_sent_again_to_another_object(self, site, left):
        rival = putting(site, "k") if left else lambda: site.server.delete("b", "k")
        meet(site, "compose", rival, Fault.lost_reply())
        with pytest.raises(errors.UnknownError):
            write(site.fs, K, b"+mine", "append")
        assert site.files() == left

    def test_new_metadata_is_kept(self, site):
        change = {"metadata": {"step": "2"}}
        meet(site, "insert", lambda: site.rival.native.update_metadata(K, change))
        write(site.fs, K, b"+mine", "append")
        assert site.files() == {"k": b"old+mine"}
        assert site.fs.describe(K).details["metadata"] == {"step": "2"}

    def test_endless_conflicts_end(self, site):
        site.server.inject(Fault.call(putting(site, "k")), kind="compose", times=None)
        with pytest.raises(errors.AbortedError):
            write(site.fs, K, b"+mine", "append")
        assert site.files() == {"k": b"theirs"}

    def test_a_directory_rename_carries_no_temporary_object_off(self, site):
        site.put({"d/log": b"old"})
        meet(site, "insert", lambda: site.rival.rename_dir("gs://b/d", "gs://b/n"))
        write(site.fs, "gs://b/d/log", b"mine", "append")
        assert site.files() == {"k": b"old", "n/log": b"old", "d/log": b"mine"}


@SIZES
class TestFlush:
    def flushed(self, site, data):
        file = OutputFile(site.fs, K, "overwrite")
        file.write(data)
        file.flush()
        return file

    def test_the_rest_follows_a_rivals_append(self, site, data):
        with self.flushed(site, data) as file:
            appending(site)()
            file.write(b"+rest")
        assert site.files() == {"k": data + b"+theirs+rest"}

    @pytest.mark.parametrize("guarded", [False, True])
    def test_the_rest_is_not_added_to_a_replacement(self, site, data, guarded):
        file = self.flushed(site, data)
        seen = site.server.resource("b", "k")["generation"] if guarded else None
        theirs = site.rival.native.open_write(K, "overwrite", if_generation_match=seen)
        theirs.write(b"theirs")
        theirs.close()
        with pytest.raises(errors.AbortedError), file:
            file.write(b"+rest")
        assert site.files() == {"k": b"theirs"}


class TestDelete:
    @pytest.mark.parametrize("fault", [Fault.lost_reply(), Fault.reset(), Fault.html()], ids=str)
    def test_a_retry_spares_a_new_object(self, site, fault):
        meet(site, "delete", putting(site, "k"), fault)
        site.fs.delete_file(K)
        assert site.files() == {"k": b"theirs"}

    @pytest.mark.parametrize("recursive", [False, True])
    def test_so_does_a_repeated_batch(self, site, recursive):
        site.put({"d/1": b"1", "d/2": b"2"})
        meet(site, "batch", putting(site, "d/1"), Fault.lost_reply(), skip=not recursive)
        if recursive:
            site.fs.delete_recursively("gs://b/d")
        else:
            assert site.fs.delete_files(["gs://b/d/1", "gs://b/d/2"]) == [None, None]
        assert site.files() == {"k": b"old", "d/1": b"theirs"}

    def test_no_delete_is_under_way_once_a_failure_is_reported(self, site):
        site.put({"d/1": b"1", "d/2": b"2"})
        site.server.inject(Fault.stall(0.2), kind="batch")
        site.server.inject(Fault.status(503), kind="stat", times=None)
        with pytest.raises(errors.UnavailableError):
            site.fs.delete_recursively("gs://b/d")
        assert site.files() == {"k": b"old"}

    def test_each_failure_of_a_batch_names_its_own_path(self, site):
        site.server.inject(Fault.status(503), times=None)
        failures = site.fs.delete_files([K, DST])
        assert [failure.message.partition(";")[0] for failure in failures] == [K, DST]

    def test_one_calls_server_error_casts_no_doubt_on_another(self, site):
        site.put({"dst": b"other"})
        site.server.inject(Fault.status(500), kind="delete", name="k")
        site.server.inject(Fault.status(403), kind="delete", name="dst")
        deleted, refused = site.fs.delete_files([K, DST])
        assert deleted is None and isinstance(refused, errors.PermissionDeniedError)


class TestMove:
    @pytest.fixture(params=["move", "rewrite"])
    def kind(self, request, site):
        site.server.create_bucket("b", move=request.param == "move")
        return request.param

    def test_a_new_source_stays(self, site, kind):
        meet(site, kind, putting(site, "k"), Fault.lost_reply())
        site.fs.rename_file(K, DST)
        assert site.files() == {"k": b"theirs", "dst": b"old"}

    def test_a_new_destination_stays(self, site, kind):
        meet(site, kind, putting(site, "dst"), Fault.lost_reply())
        with pytest.raises(errors.UnknownError):
            site.fs.rename_file(K, DST)
        assert site.files() == {"dst": b"theirs", **({"k": b"old"} if kind == "rewrite" else {})}

    def test_a_source_that_changes_first_moves_as_it_is_then(self, site, kind):
        meet(site, "stat", putting(site, "k"))
        site.fs.rename_file(K, DST)
        assert site.files() == {"dst": b"theirs"}

    def test_a_name_that_is_taken_first_is_refused(self, site, kind):
        meet(site, "stat", putting(site, "dst"))
        with pytest.raises(errors.AlreadyExistsError):
            site.fs.rename_file(K, DST, overwrite=False)
        assert site.files() == {"k": b"old", "dst": b"theirs"}

    def test_a_source_that_cannot_be_deleted_is_reported_as_copied(self, site):
        site.server.create_bucket("b", move=False)
        site.server.inject(Fault.status(403), kind="delete")
        with pytest.raises(errors.PermissionDeniedError, match=f"copied to {DST}"):
            site.fs.rename_file(K, DST)
        assert site.files() == {"k": b"old", "dst": b"old"}

    def test_a_marker_that_vanishes_does_not_stop_a_rename(self, site, kind):
        site.put({"d/": b"", "d/f": b"f"})
        site.server.inject(Fault.call(lambda: site.server.delete("b", "d/")), kind=kind, name="d/")
        site.server.inject(Fault.call(putting(site, "d/late")), kind=kind, name="d/")
        site.fs.rename_dir("gs://b/d", "gs://b/n")
        assert site.files() == {"k": b"old", "n/f": b"f", "d/late": b"theirs"}


class TestCopy:
    def test_it_is_recognised_after_the_source_changed(self, site):
        meet(site, "rewrite", putting(site, "k"), Fault.lost_reply())
        site.fs.copy_file(K, DST)
        assert site.files() == {"k": b"theirs", "dst": b"old"}

    def test_a_source_that_changes_between_calls_is_copied_whole(self, site):
        site.server.quirks = Quirks(rewrite_calls=3)
        meet(site, "rewrite", putting(site, "k"))
        site.fs.copy_file(K, DST)
        assert site.files() == {"k": b"theirs", "dst": b"theirs"}

    def test_one_that_makes_no_progress_ends(self, site):
        site.server.quirks = Quirks(rewrite_calls=10**9)
        with pytest.raises(errors.InternalError):
            site.fs.copy_file(K, DST)
        assert site.files() == {"k": b"old"}

    def test_a_compose_is_recognised_after_its_source_went(self, site):
        site.put({"dst": b"+part"})
        meet(site, "compose", lambda: site.server.delete("b", "dst"), Fault.lost_reply())
        site.fs.native.compose(K, [K, DST])
        assert site.files() == {"k": b"old+part"}


@pytest.mark.parametrize("pattern", ["gs://b/*/f", "gs://b/d/f"])
def test_a_glob_takes_no_name_from_the_stat_cache(site, pattern):
    site.put({"d/f": b"", **{f"d/{number}": b"" for number in range(9)}})
    site.server.quirks = Quirks(match_glob=False, page_size=2)  # So it goes level by level.
    assert [*site.fs.glob(pattern)] == ["gs://b/d/f"]
    site.server.delete("b", "d/f")
    assert not site.fs.glob(pattern)


def test_a_name_that_is_rewritten_between_pages_is_listed_once(site):
    site.put({"a": b"", "b": b"", "c": b""})
    site.server.quirks = Quirks(page_size=1)
    meet(site, "list", putting(site, "b"), skip=1)
    assert sorted(name for name, _ in site.fs.list_recursive("gs://b")) == ["a", "b", "c", "k"]


@pytest.mark.parametrize(
    "kind, action, after",
    [
        ("compose", lambda fs: write(fs, K, b"+mine", "append"), {}),
        ("insert", lambda fs: write(fs, DST, b"mine", "create"), {"dst": b"mine"}),
        ("move", lambda fs: fs.rename_file(K, DST), {"dst": b"old"}),
        ("delete", lambda fs: fs.delete_file(K), {}),
    ],
)
def test_a_request_that_arrives_after_its_retry_does_nothing(kind, action, after):
    release, landed = threading.Event(), threading.Event()
    with Site({"k": b"old"}) as site:
        site.server.inject(Fault.call(lambda: release.wait(30)), kind=kind)
        site.server.inject(Fault.call(landed.set, after=True), kind=kind)
        action(site.client(idle_timeout=0.5))
        site.put({"k": b"theirs"})
        release.set()
        assert landed.wait(30)
        assert site.files() == {"k": b"theirs", **after}
