"""The seeds of a small run on a JAX env take their steps side by side."""

import jax
import numpy as np
import pytest

import border_jax as bj
from tests.support.sources import advance, planned, started

SEEDS = {"env.backend": "jax", "seed": [3, 4, 5]}


def test_each_seed_has_a_device_and_learns_as_in_a_run_by_itself():
    with started(SEEDS) as together, started(SEEDS | {"seed": 4}) as alone:
        for source in (together, alone):
            advance(source, 40)
    own = jax.tree.leaves(together.carry.state.agent)
    assert {len(array.sharding.device_set) for array in own} == {3}
    for all_seeds, one in zip(own, jax.tree.leaves(alone.carry.state.agent), strict=True):
        np.testing.assert_allclose(np.asarray(all_seeds)[1], one, atol=1e-5)


def test_the_state_that_comes_back_works_with_the_user_s_arrays():
    env = bj.EnvConfig(id="CartPole-v1", backend="jax")
    trainer = bj.Trainer.build(bj.TrainerConfig(max_opts=5, warmup_period=10, eval_interval=None), env)
    state = trainer.train(bj.DQN(hidden=(8,), batch_size=8, gamma=0.99), seed=[3, 4, 5])
    assert {device for array in jax.tree.leaves(state) for device in array.devices()} == {jax.devices()[0]}


@pytest.mark.parametrize("change", [{"seed": list(range(65))}, {"replay.capacity": 5_000_000}, {"agent.hidden": [128]}])
def test_large_runs_stay_under_vmap(change):
    assert planned(SEEDS).layout.seed_devices and not planned(SEEDS | change).layout.seed_devices
