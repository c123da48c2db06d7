import asyncio
import threading

import fsspec
import fsspec.asyn
import pytest

from tffs_fakes.gcs import Fault


def test_one_filesystem_serves_successive_loops(any_fs, tmp_path):
    fs = type(any_fs)(asynchronous=True)

    async def main(top):
        session = await fs._set_session()
        await fs._pipe_file(f"{top}/k", b"data")
        await fs._get(f"{top}/k", str(tmp_path / "k"))
        await fs._put(str(tmp_path / "k"), f"{top}/d/k")
        names = [f"{top}/d/k", f"{top}/k"]
        assert await fs._find(top) == await fs._glob(f"{top}/**/k") == names
        assert await fs._ls(f"{top}/d") == names[:1]
        assert await fs._cat(names) == dict.fromkeys(names, b"data")
        assert await fs._cat_file(names[0], start=-2) == b"ta"
        assert await fs._cat_ranges(names, [0, 1], [1, None]) == [b"d", b"ata"]
        assert (await fs._info(names[0]))["size"] == 4
        assert [level async for level in fs._walk(top)] == list(
            fs.walk(top)
        )  # Blocking, in a loop.
        await fs._rm(top, recursive=True)
        assert not await fs._exists(top)
        with pytest.raises(FileNotFoundError):
            await fs._cat_file(names[0])
        await session.close()

    asyncio.run(main("b/first"))
    asyncio.run(main("b/second"))


def test_fsspecs_own_loop_can_drive_the_coroutines(any_fs):
    any_fs.pipe("b/k", b"data")
    assert fsspec.asyn.sync(any_fs.loop, any_fs._cat_file, "b/k") == b"data"


def test_many_calls_are_in_flight_at_once(gs, server):
    names = [f"b/{index}" for index in range(32)]
    gs.pipe(dict.fromkeys(names, b"data"))
    all_arrived = threading.Barrier(len(names), timeout=20)
    server.inject(Fault.call(all_arrived.wait), times=len(names))

    async def main():
        return await asyncio.gather(*map(gs._cat_file, names))

    assert asyncio.run(main()) == [b"data"] * len(names)
    assert not all_arrived.broken


def test_cancelling_a_task_stops_its_download(gs, server, tmp_path, monkeypatch):
    server.put("b", "k", b"data")
    stall = server.inject(Fault.stall())
    get_file, ended = gs.get_file, threading.Event()

    def watched(*args):
        try:
            get_file(*args)
        finally:
            ended.set()

    monkeypatch.setattr(gs, "get_file", watched)

    async def main():
        task = asyncio.create_task(gs._get_file("b/k", tmp_path / "k"))
        while not stall.fired:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert ended.wait(20)
    assert list(tmp_path.iterdir()) == []
    assert gs.cat("b/k") == b"data"


@pytest.mark.parametrize("kind", ["parts_start", "part"])
@pytest.mark.parametrize("call", ["pipe_file", "put_file"])
def test_cancelled_uploads_do_not_stay_open(gs, server, tmp_path, monkeypatch, call, kind):
    count, data = 4, bytes(9 << 20)
    (tmp_path / "k").write_bytes(data)
    arrived, ended, cancelled = threading.Semaphore(0), threading.Semaphore(0), threading.Event()
    for number in range(count):
        hold = Fault.call(lambda: (arrived.release(), cancelled.wait(60)))
        server.inject(hold, kind=kind, name=str(number))
    upload = getattr(gs, call)

    def watched(name):
        try:
            upload(name, data) if call == "pipe_file" else upload(tmp_path / "k", name)
        finally:
            ended.release()

    monkeypatch.setattr(gs, call, watched)

    async def main():
        uploads = asyncio.gather(*(getattr(gs, f"_{call}")(f"b/{n}") for n in range(count)))
        assert await asyncio.to_thread(
            lambda: all(arrived.acquire(timeout=60) for _ in range(count))
        )
        uploads.cancel()
        with pytest.raises(asyncio.CancelledError):
            await uploads

    asyncio.run(main())
    cancelled.set()
    assert all(ended.acquire(timeout=60) for _ in range(count))
    assert (server.names("b"), server.open_uploads) == ([], [])
