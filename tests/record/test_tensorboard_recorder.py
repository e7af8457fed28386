"""What the recorder writes, as read by TensorBoard itself."""

import io
import resource
import signal
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from border_jax.record import RunInfo, TensorboardRecorder


def run_from(first_step):
    return RunInfo("run", "id", None, {}, first_step)


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def points(folder, tag="a"):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def test_nothing_is_written_before_there_is_something_to_write(tmp_path):
    TensorboardRecorder(tmp_path / "logs").for_seed(0).close()
    assert not list(tmp_path.iterdir())


def test_every_kind_of_value_arrives(tmp_path):
    colour = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    recorder = TensorboardRecorder(tmp_path)
    numbers = {"float": 0.5, "int": 3, "bool": True, "float32": np.float32(2), "0-d": np.array(4)}
    arrays = {
        "grey": np.array([[-1, 0, 4], [np.nan, np.inf, -np.inf]]),
        "flat": np.ones((2, 2)),
        "colour": colour,
        "translucent": (translucent := np.arange(16, dtype=np.uint8).reshape(2, 2, 4)),
        "vector": np.array([1.0, 2.0, 6.0, np.nan]),
        "empty": np.zeros(0),
    }
    texts = {"note": "naïve", "when": datetime(2030, 1, 2, 3, 4, 5), "other": None}
    recorder.store(np.uint32(7), numbers | arrays | texts)
    recorder.close()

    events = read(tmp_path)
    assert {tag: points(tmp_path, tag) for tag in numbers} == {k: [(7, v)] for k, v in numbers.items()}
    images = {
        tag: np.asarray(Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string))).tolist()
        for tag in events.Tags()["images"]
    }
    assert images == {
        "grey": np.dstack([[[0, 51, 255], [0, 255, 0]]] * 3).tolist(),
        "flat": np.zeros((2, 2, 3)).tolist(),
        "translucent": translucent.tolist(),
        "colour": colour.tolist(),
    }
    histogram = events.Histograms("vector")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.sum, sum(histogram.bucket)) == (1, 6, 9, 3)
    shown = {tag: events.Tensors(tag)[0].tensor_proto.string_val[0] for tag in events.PluginTagToContent("text")}
    assert shown == {"note": "naïve".encode(), "when": b"2030-01-02T03:04:05", "other": b"None"}


def test_after_a_resume_each_step_shows_once(tmp_path):
    recorder = TensorboardRecorder(tmp_path)
    for first_step, value in ((0, 1.0), (101, 2.0)):
        recorder.start(run_from(first_step))
        for step in (50, 100, 150):
            if step >= first_step:
                recorder.store(step, {"a": value})
        recorder.close()
    assert points(tmp_path) == [(50, 1.0), (100, 1.0), (150, 2.0)]
    # The reader behind TensorBoard's pages skips the first marker.
    served = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in served.Tensors("a")] == [50, 100, 150]


def test_files_sort_in_start_order_even_if_the_clock_goes_back(tmp_path, monkeypatch):
    for step, clock in enumerate([2 * 10**18, 2 * 10**18, 10**18]):
        monkeypatch.setattr(time, "time_ns", lambda clock=clock: clock)
        recorder = TensorboardRecorder(tmp_path)
        recorder.store(step, {"a": 1.0})
        recorder.close()
    monkeypatch.undo()
    assert len(list(tmp_path.iterdir())) == 3
    assert [step for step, _ in points(tmp_path)] == [0, 1, 2]


def test_a_write_that_breaks_off_loses_nothing_once_there_is_room(tmp_path):
    recorder = TensorboardRecorder(tmp_path)
    recorder.store(1, {"a": 1.0})
    recorder.flush()
    recorder.store(2, {"a": 2.0})
    (file,) = tmp_path.iterdir()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 10, limits[1]))
            recorder.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recorder.store(3, {"a": 3.0})
    recorder.close()
    assert points(tmp_path) == [(1, 1.0), (2, 2.0), (3, 3.0)]


def test_what_was_flushed_survives_a_kill_and_imports_are_light(tmp_path):
    code = """if True:
        import os, signal, sys
        from border_jax.record import TensorboardRecorder
        recorder = TensorboardRecorder(".").for_seed(4)
        assert not {"jax", "tensorboardX", "mlflow"} & set(sys.modules)
        recorder.store(1, {"a": 0.25})
        recorder.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, "")
    assert points(tmp_path / "seed_4") == [(1, 0.25)]
