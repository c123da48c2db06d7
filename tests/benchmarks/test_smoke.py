"""The benchmark harness runs, and catches a wrong result. Nothing here judges a time."""

import importlib
import json
from pathlib import Path

import pytest

SCALE = 0.004


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_command_saves_results_and_reports_them_again(load, tmp_path, capsys):
    main, saved = load("__main__").main, tmp_path / "results.json"
    options = f"--workloads small-loop --clients tffs google-cloud-storage --scale {SCALE}"
    assert main([*options.split(), "--repeats", "1", "--json", str(saved)]) == 0
    printed = capsys.readouterr().out
    assert "| small-loop | google-cloud-storage |" in printed

    contenders = json.loads(saved.read_text())["workloads"]["small-loop"]["contenders"]
    assert [entry["runs"][0]["bytes_read"] for entry in contenders.values()] == [16 << 10] * 2
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- Every figure -->\nold\n<!-- end -->\nAfter")
    assert main(["--load", str(saved), "--page", str(page)]) == 0
    assert capsys.readouterr().out == printed
    figures = printed.partition("### Every figure")[2]
    assert page.read_text() == f"Before\n<!-- Every figure -->{figures}\n<!-- end -->\nAfter"


def test_another_checkout_runs_its_own_code(load, tmp_path, monkeypatch, capsys):
    (tmp_path / "tffs").mkdir()
    (tmp_path / "tffs" / "__init__.py").write_text("raise SystemExit('the other one')")
    monkeypatch.setenv("BENCHMARK_CHECKOUT", "")
    options = f"--workloads small-loop --clients checkout --scale {SCALE} --checkout"
    assert load("__main__").main([*options.split(), str(tmp_path)]) == 1
    assert "checkout failed (the other one)" in capsys.readouterr().out


def shuffle_bytes(server):
    data = server.get("bench", "big")
    server.put("bench", "big", data[1 << 20 :] + data[: 1 << 20][::-1])


def rename_one(server):
    server.delete("bench", "tree/dir-0000/part-000.rec")
    server.put("bench", "tree/dir-0000/part-000.rex", b"x")


@pytest.mark.parametrize(("workload", "spoil"), [("stream", shuffle_bytes), ("find", rename_one)])
def test_wrong_answer_is_caught(load, workload, spoil):
    runner = load("runner")
    with runner.open_track(workload, SCALE) as track:
        assert track.measure("tffs", None)["requests"] > 0
        spoil(track.stage.server)
        with pytest.raises(runner.RunFailed, match="wrong result"):
            track.measure("tffs", None)


@pytest.mark.parametrize(
    ("workload", "name"), [("write", "written"), ("rmtree", "tree/dir-0000/part-000.rec")]
)
def test_wrong_bucket_contents_are_caught(load, workload, name):
    with load("runner").open_track(workload, SCALE) as track:
        track.measure("tffs", None)
        track.stage.server.put("bench", name, bytes(track.job.size << 20))
        assert not track.job.is_right(track.stage.server, None)


def test_only_close_contenders_are_repeated(load):
    seconds = {"tffs": 9, "gcsfs": 3, "pyarrow": 7, "gcsfs+tuned": 1, "obstore+tuned": 2.5}
    assert load("runner").close_contenders(seconds, 2) == ["tffs", "gcsfs", "gcsfs+tuned"]
