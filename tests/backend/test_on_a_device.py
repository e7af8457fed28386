"""`pytest -m accelerator`. Each run is a fresh process that sees the machine's GPU or TPU, and compiles anew."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.runs import assert_same_bits, command, saved_arrays, tiny, write_config

pytestmark = [pytest.mark.accelerator, pytest.mark.timeout(900)]
WIDE = {"agent.hidden": [256, 256], "agent.batch_size": 256, "replay.capacity": 1000, "trainer.max_opts": 300}
RUNS = {
    "JAX env": tiny("sac", WIDE | {"env.backend": "jax", "env.num_envs": 5, "replay.per_config": {}}),
    "host env": tiny("td3", WIDE | {"agent.max_grad_norm": 1, "agent.compute_dtype": "bfloat16"}),
    "images": tiny("dqn", WIDE | {"env": {"id": None, "entry_point": "tests.support.envs:Camera", "frame_stack": 2}}),
}


@pytest.fixture(scope="module")
def device():
    """The variables of a process that uses it."""
    variables = os.environ | {"JAX_PLATFORMS": os.environ["PLATFORMS_OUTSIDE_TESTS"]}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # or a resume would not be tried on a second compilation
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if subprocess.check_output(ask, env=variables, text=True).strip() == "cpu":
        pytest.skip("JAX finds no GPU or TPU")
    return variables


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.mark.parametrize("config", RUNS.values(), ids=RUNS)
def test_a_run_resumes_exactly_and_goes_on_on_a_cpu(device, config):
    path = write_config(config)
    command("train", path, "--out", "unbroken", env=device)
    command("train", path, "trainer.max_opts=133", "--out", "run", env=device)
    command("train", path, "--out", "run", env=device)
    assert summary("run")["exact"] and summary("run")["device_kind"] != "cpu"
    assert_same_bits(saved_arrays("run"), saved_arrays("unbroken"))

    command("train", path, "trainer.max_opts=320", "--out", "run")
    assert summary("run").items() >= {"opt_steps": 320, "device_kind": "cpu", "exact": False}.items()


@pytest.mark.parametrize(
    ("preset", "backend", "score"),
    [("dqn_cartpole", "jax", 450), ("sac_pendulum", "gymnasium", -250), ("sac_pendulum_4096", "jax", -250)],
)
def test_it_learns_a_policy_that_scores_on_a_cpu(device, preset, backend, score):
    command("train", preset, f"env.backend={backend}", "--out", "run", env=device)
    assert json.loads(command("eval", "run", "--json").stdout)["mean"] > score
