"""A small run has a CPU device of its own, which the user never meets."""

import os
import sys

import jax
import jax.numpy as jnp
import pytest

import border_jax as bj
from border_jax import backend
from tests.support.sources import advance, started


def test_a_small_run_has_one_thread_of_its_own_and_reads_its_steps_in_place():
    jnp.ones(3).sum()
    variables = dict(os.environ)
    with started({}) as source:
        advance(source, 2)
        (device,) = {device for leaf in jax.tree.leaves(source.carry) for device in leaf.devices()}
        assert device.client is not jax.devices()[0].client and dict(os.environ) == variables
        assert all(isinstance(view, jax.Array) for view in source._block.argument)
        assert len(source.layout.workers()) == (sys.platform == "linux")


def test_a_run_asks_for_wide_vectors_and_its_policy_still_fits_into_the_users_program():
    with started({}) as source:
        assert backend.current().compiler_options(True, source.layout.kernels)["xla_cpu_prefer_vector_width"] == 512
    assert jax.jit(backend.current().precise_jit(jnp.negative))(1.0) == -1


@pytest.mark.parametrize("overrides", [{"agent.hidden": [128]}, {"seed": [0, 1]}, {"env.backend": "jax"}], ids=str)
def test_other_runs_keep_the_threads_of_jax(overrides):
    with started(overrides) as source:
        assert source.layout.devices == (jax.devices()[0],)


def test_what_the_user_is_handed_works_with_their_arrays():
    theirs, agent = jax.device_put(1.0, jax.devices()[0]), bj.DQN(hidden=(8,), batch_size=8, gamma=0.99)

    class Evaluator:
        def evaluate(self, policy, seed):
            return {
                "eval_reward": float(policy(jnp.zeros(4) + theirs) + jax.tree.leaves(policy.state)[0].sum() * theirs)
            }

    trainer = bj.Trainer.build(bj.TrainerConfig(max_opts=4, warmup_period=20, eval_interval=2), "CartPole-v1")
    for state in (trainer.train(agent, evaluator=Evaluator()), trainer.init(agent)):
        assert {device for leaf in jax.tree.leaves(state) for device in leaf.devices()} == theirs.devices()
        assert trainer.policy(agent, state)(jnp.zeros(4) + theirs) in (0, 1)
