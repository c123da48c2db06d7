import importlib.util

import pytest

if importlib.util.find_spec("tensorflow"):
    pytest.skip("TensorBoard would use TensorFlow's own client", allow_module_level=True)
summary = pytest.importorskip("tensorboard.summary")
accumulator = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")
tensor_util = pytest.importorskip("tensorboard.util.tensor_util")


def test_the_reader_follows_a_growing_log():
    writer = summary.Writer("gs://b/logs")
    reader = accumulator.EventAccumulator("gs://b/logs")
    try:
        for end in (3, 6):
            for step in range(end - 3, end):
                writer.add_scalar("loss", step / 2, step)
            writer.flush()
            events = reader.Reload().Tensors("loss")
            read = [(e.step, tensor_util.make_ndarray(e.tensor_proto).item()) for e in events]
            assert read == [(step, step / 2) for step in range(end)]
    finally:
        writer.close()
