"""Runs that the release of checkpoint format 1 stopped, against what it had in memory then and five steps later."""

import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax.checkpoint.format import name_leaves
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.config.experiment_file import read_experiment
from border_jax.core.keys import Stream
from border_jax.training.experiment import make_session, resolve, settled
from border_jax.training.planning.plan import make_plan

ARCHIVES = sorted((Path(__file__).parent.parent / "fixtures/stopped_runs/format_1").glob("*.zip"))


def state_after(run, max_opts):
    """By the names and in the layout of that release."""
    config = resolve(read_experiment(f"{run}/config.yaml", {"trainer.max_opts": max_opts}))
    config, stored = settled(config)
    state, _ = make_session(make_plan(config, stored=stored), [], None, None, None).run()
    axis, found = state.key.ndim - 2, name_leaves(jax.device_get(state))
    for name, x in found.items():
        if any(part in name for part in ("ring.rows", "frames.pixels", "frames.successor")):
            by_time = x.reshape(*x.shape[:axis], -1, state.replay.ring.size.shape[-1], *x.shape[axis + 1 :])
            found[name] = by_time.swapaxes(axis, axis + 1).reshape(x.shape)
    found["key"] = found["key"][..., : Stream.HOLD, :]  # the later streams are new
    found.pop("agent.normalizer.deviation", None)
    return {name.replace("episodes.", "sampler.", 1): x for name, x in found.items()}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_it_comes_back_whole_and_goes_on_as_it_would_have(archive, caplog):
    zipfile.ZipFile(archive).extractall()
    expected, run = np.load("expected.npz"), next(Path().glob("run*"))

    def recorded(moment):
        return {name.partition("/")[2]: expected[name] for name in expected if name.startswith(f"{moment}/")}

    restored = state_after(run, 31)
    assert restored.keys() == recorded("stopped").keys()
    for name, array in recorded("stopped").items():
        # The sums above the priorities are added up anew.
        rounding = 1e-6 * name.startswith("replay.priorities.sums.") * (not name.endswith(".0"))
        np.testing.assert_allclose(restored[name], array, rtol=rounding, atol=0, err_msg=name, strict=True)

    policy = bj.load_policy(run, "last")
    if "actions" in expected:
        np.testing.assert_allclose(policy(expected["observations"]), expected["actions"], atol=1e-6)
    continued = state_after(run, 36)
    assert "did not come back" not in caplog.text and open_checkpoint(run / "checkpoints/36").version == 2
    assert json.loads((run / "summary.json").read_text())["opt_steps"] == 36
    for name, array in recorded("continued").items() if archive.stem != "actors" else ():  # which do not repeat
        np.testing.assert_allclose(continued[name], array, rtol=1e-3, atol=1e-5, err_msg=name)
    again = state_after(run, 36)
    assert all(np.array_equal(again[name], array) for name, array in continued.items())


def test_its_policy_keeps_its_own_scaling_and_its_checkpoints_rotate_away():
    zipfile.ZipFile(ARCHIVES[0].with_stem("normalizer")).extractall()
    scaling = bj.load_policy("run").state.normalizer
    assert np.array_equal(scaling.deviation, np.sqrt(scaling.variance + 1e-8))
    bj.train("run/config.yaml", {"trainer.max_opts": 32, "trainer.keep_checkpoints": 1}, out="run")
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["32"]
