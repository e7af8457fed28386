"""Tiny runs, and ways to look at them. Tests that keep these shapes share their compiled programs."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.format import name_leaves
from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.pieces import PIECES, Pieces
from border_jax.config.overrides import apply_overrides

COMMAND = [sys.executable, "-m", "border_jax"]


def tiny(agent="dqn", overrides=None):
    """An experiment as a dict, with overrides by dotted key. A fixed discount makes it quicker to compile."""
    config = {
        "env": {"id": "CartPole-v1" if agent in ("dqn", "iqn") else "Pendulum-v1"},
        "agent": {"name": agent, "hidden": [8], "batch_size": 8, "gamma": 0.99},
        "replay": {"capacity": 100},
        "trainer": {
            "max_opts": 60,
            "warmup_period": 20,
            "eval_interval": 20,
            "eval_episodes": 2,
            "record_interval": 10,
        },
    }
    return apply_overrides(config, overrides or {})


def write_config(config, path="experiment.yaml"):
    Path(path).write_text(json.dumps(config))
    return str(path)


def command(*arguments, status=0, **options):
    """Run `border-jax` in a process of its own, and check its exit status."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def arrays_of(checkpoint):
    """The agent, and as `<table>.<field>` the experience, with axes of devices and seeds where there are several."""
    pieces, devices = Pieces(checkpoint.path.parent.parent / PIECES), []
    for device, tables in enumerate(checkpoint.tables or ()):
        arrays, axis = {}, int(len(checkpoint.info["seeds"]) > 1)
        for table in tables:
            for start, fields in checkpoint.read_table(pieces, device, table):
                for name, field in fields.items():
                    if table != "state":
                        before = arrays.get(f"{table}.{name}", np.take(field, [], axis))
                        gap = np.zeros_like(np.take(field, [0] * (start - before.shape[axis]), axis))
                        field = np.concatenate([before, gap, field], axis)
                    arrays[f"{table}.{name}"] = field
        devices.append(arrays)
    experience = jax.tree.map(lambda *parts: np.stack(parts), *devices) if devices[1:] else dict(*devices)
    return checkpoint.read_arrays("agent") | experience


def saved_arrays(run, checkpoint="last"):
    return read_run(run, checkpoint, arrays_of)


def rewrite_last(run, step, **changes):
    """Save the last checkpoint again as that step's, with other entries in its manifest."""
    directory = CheckpointDirectory(Path(run, "checkpoints").absolute(), keep=3)
    old = open_checkpoint(next(iter(directory.steps().values())))
    info = old.info | {key: old.info[key] | new if isinstance(new, dict) else new for key, new in changes.items()}
    directory.save(step, {item: old.read_arrays(item) for item in old.arrays}, info, lambda: old.tables)
    directory.wait()


def saved_steps(run="run"):
    return list(CheckpointDirectory(Path(run, "checkpoints")).steps())


def flip_a_bit(place):
    """In a file, or in the largest of a folder."""
    path = max((path for path in [place, *place.rglob("*")] if path.is_file()), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def piece_of(run, step, table="transitions"):
    """The file of that table's last piece."""
    return Path(run, PIECES, open_checkpoint(Path(run, "checkpoints", str(step))).tables[0][table]["pieces"][-1][2])


def assert_same_bits(one, other):
    one, other = (name_leaves(jax.device_get(tree)) for tree in (one, other))
    assert one and one.keys() == other.keys()
    assert [name for name in one if np.asarray(one[name]).tobytes() != np.asarray(other[name]).tobytes()] == []


def logged(run, tag, folder="tensorboard"):
    """(step, value) pairs, as TensorBoard's own reader gives them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(Path(run, folder)), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def train_in_two_parts(config, stop=25, out="run"):
    """Asserts that a stop changes no bit, and returns the summary."""
    bj.train(config, out="unbroken")
    bj.train(config, {"trainer.max_opts": stop}, out=out)
    summary = bj.train(config, out=out)
    assert summary["exact"]
    assert_same_bits(saved_arrays(out), saved_arrays("unbroken"))
    return summary


def slow_but(cases, *kept):
    """Parameters, of which `make test` runs only the `kept`."""
    return [pytest.param(case, marks=() if case in kept else pytest.mark.slow) for case in cases]
