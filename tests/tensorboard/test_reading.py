"""Reading the files of other writers: tensorboardX's and TensorBoard's own."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary import Writer
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto
from tensorboardX import SummaryWriter

from border_jax.errors import ConfigError
from border_jax.tensorboard import tb_extract_log, tb_extract_recursive_logs, tb_has_log


def write(folder, events):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "events.out.tfevents.1.host"
    with path.open("wb") as file:
        for event in [Event(file_version="brain.Event:2"), *events]:
            RecordWriter(file).write(event.SerializeToString())
    return path


def scalar(step, value, tag="a"):
    return Event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})


def tensor(step, value, tag, plugin=""):
    entry = {
        "tag": tag,
        "tensor": make_tensor_proto(value),
        "metadata": {"plugin_data": {"plugin_name": plugin}},
    }
    return Event(step=step, summary={"value": [entry]})


def test_steps_ascend_gaps_are_nan_and_the_last_value_wins(tmp_path):
    write(tmp_path, [scalar(2**40, 1), scalar(1, 2), scalar(1, 3), scalar(2, 4, "b"), scalar(2, 5, "step")])
    frame = tb_extract_log(tmp_path)
    assert list(frame) == ["step", "a", "b", "step_"]
    np.testing.assert_array_equal(frame, [[1, 3, np.nan, np.nan], [2, np.nan, 4, 5], [2**40, 1, np.nan, np.nan]])


def test_nothing_is_sampled_away(tmp_path):
    write(tmp_path, [scalar(step, step) for step in range(10_500)])
    assert tb_extract_log(tmp_path)["a"].tolist() == list(range(10_500))


def test_a_resumed_tensorboardx_log_with_other_kinds_of_data(tmp_path):
    with SummaryWriter(str(tmp_path), filename_suffix=".1") as writer:
        for step in (50, 100, 150):
            writer.add_scalar("a", 0.1, step)
        writer.add_scalar("void", 1, 150)
        writer.add_text("note", "hello", 1)
        writer.add_histogram("weights", np.arange(5), 1)
    with SummaryWriter(str(tmp_path), filename_suffix=".2", purge_step=100) as writer:
        writer.add_scalar("a", 2, 120)
    assert tb_extract_log(tmp_path).to_dict("list") == {"step": [50, 120], "a": [float(np.float32(0.1)), 2]}


def test_scalars_stored_as_tensors(tmp_path):
    writer = Writer(str(tmp_path / "native"))
    writer.add_scalar("a", 0.5, 1)
    writer.add_scalar("a", 1.5, 2)
    writer.close()
    others = [
        tensor(1, 0.0, "h", "hparams"),
        tensor(2, 0.0, "h"),
        tensor(1, [1, 2], "v"),
        tensor(1, "s", "t"),
    ]
    write(tmp_path / "mixed", [tensor(1, np.float64(0.1), "a", "scalars"), tensor(2, np.int64(7), "a"), *others])
    logs = tb_extract_recursive_logs(tmp_path)
    assert logs["native"].to_dict("list") == {"step": [1, 2], "a": [0.5, 1.5]}
    assert logs["mixed"].to_dict("list") == {"step": [1, 2], "a": [0.1, 7]}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["a", "b", None]), st.floats(width=32)), max_size=25))
def test_any_mix_of_values_and_resumes_reads_as_in_tensorboard(tmp_path_factory, entries):
    folder = tmp_path_factory.mktemp("mix")
    marker = {"status": "START"}
    write(folder, [scalar(s, v, tag) if tag else Event(step=s, session_log=marker) for s, tag, v in entries])
    reference = EventAccumulator(str(folder)).Reload()
    expected = {tag: {e.step: e.value for e in reference.Scalars(tag)} for tag in reference.Tags()["scalars"]}
    steps = sorted(set().union(*expected.values()))
    columns = {tag: [values.get(step, np.nan) for step in steps] for tag, values in expected.items() if values}
    found = {name: frame.to_dict("list") for name, frame in tb_extract_recursive_logs(folder).items()}
    np.testing.assert_equal(found, {".": {"step": steps, **columns}} if steps else {})


def test_a_file_cut_anywhere_is_read_up_to_its_last_whole_record(tmp_path, caplog):
    one_record = write(tmp_path, [scalar(1, 1)]).stat().st_size
    path = write(tmp_path, [scalar(1, 1), scalar(2, 2)])
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        if size < one_record:
            assert not tb_has_log(tmp_path)
        else:
            assert tb_extract_log(tmp_path)["a"].tolist() == [1]
    assert not caplog.messages


def test_damage_is_reported_and_later_files_are_still_read(tmp_path, caplog):
    write(tmp_path, [scalar(3, 3)]).rename(tmp_path / "events.out.tfevents.2.host")
    path = write(tmp_path, [scalar(1, 1), scalar(2, 2)])
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)
    assert tb_extract_log(tmp_path)["a"].tolist() == [1, 3]
    assert f"{path} is damaged" in caplog.text


def test_folders_have_only_their_own_logs(tmp_path):
    write(tmp_path / "é [x]" / "0", [scalar(1, 1)])
    write(tmp_path / "text", [tensor(1, "s", "t", "text")])
    (tmp_path / "text" / "loop").symlink_to(tmp_path)
    assert [tb_has_log(tmp_path / name) for name in ("é [x]/0", "é [x]", "text", "absent")] == [1, 0, 0, 0]
    assert list(tb_extract_recursive_logs(str(tmp_path))) == ["é [x]/0"]
    with pytest.raises(ConfigError, match=r"no scalars of its own.*é \[x\]/0"):
        tb_extract_log(tmp_path)
    with pytest.raises(ConfigError, match="does not exist"):
        tb_extract_log(tmp_path / "absent")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(ConfigError, match=r"border-jax\[plot\]"):
        tb_has_log(tmp_path)
