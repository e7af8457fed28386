"""The real client, in its offline mode."""

import json
import struct
from collections import defaultdict
from pathlib import Path

import pytest

import border_jax as bj
from tests.support.runs import logged, tiny

wandb = pytest.importorskip("wandb")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    yield
    wandb.teardown()


def records(path):
    """A LevelDB log after a header of 7 bytes: blocks of 32 KiB, with records in one piece or several."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, whole = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (left := -position % 2**15) and left < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        whole, position = whole + data[position + 7 : position + 7 + length], position + 7 + length
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def stored_runs():
    """By id: what `wandb sync` would upload."""
    runs = defaultdict(lambda: {"rows": [], "exits": [], "config": {}})
    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        for record in records(path):
            if record.HasField("run"):
                run = runs[record.run.run_id]
                run |= {"project": record.run.project, "name": record.run.display_name}
            elif record.HasField("history"):
                run["rows"].append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item})
            elif record.HasField("config"):
                run["config"] |= {item.key: json.loads(item.value_json) for item in record.config.update}
            elif record.HasField("exit"):
                run["exits"].append(record.exit.exit_code)
    return runs


def test_a_resumed_run_continues_the_same_run_with_the_same_curves():
    config = tiny(overrides={"recorders": [{"name": "wandb", "project": "poles"}]})
    bj.train(config, out="run", on_eval=lambda step, _: step == 20)
    bj.train(config, {"trainer.max_opts": 80}, out="run")
    ((identity, run),) = stored_runs().items()
    assert (identity, run["project"], run["name"]) == (Path("run/.run-id").read_text(), "poles", "run")
    assert run["exits"] == [255, 0]
    assert run["config"]["trainer"]["max_opts"] == 80 and "recorders" not in run["config"]
    curve = [(row["opt_steps"], row["eval_reward"]) for row in run["rows"] if "eval_reward" in row]
    assert curve == logged("run", "eval_reward") and len(curve) == 4


def test_each_seed_has_a_run_of_its_own():
    bj.train(tiny(overrides={"recorders": ["wandb"], "seed": [3, 4]}), out="run")
    runs = {run["config"]["seed"]: run for run in stored_runs().values()}
    assert [runs[seed]["name"] for seed in (3, 4)] == ["run-seed-3", "run-seed-4"]
    for seed, run in runs.items():
        curve = [(row["opt_steps"], row["eval_reward"]) for row in run["rows"] if "eval_reward" in row]
        assert curve == logged("run", "eval_reward", f"tensorboard/seed_{seed}")


@pytest.mark.parametrize(("chosen", "seconds"), [({}, 20), ({"WANDB_FINISH_TIMEOUT": "300"}, 300)])
def test_the_wait_at_the_end_has_a_limit_and_error_reports_are_off(chosen, seconds, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    recorder = bj.WandbRecorder()
    assert not wandb.env.error_reporting_enabled()
    recorder.store(1, {"a": 1.0})
    assert recorder._client.settings.finish_timeout == seconds
    recorder.close()
