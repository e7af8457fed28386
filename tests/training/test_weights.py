"""Priorities choose what the critic learns from, and distort nothing else."""

import jax.numpy as jnp
import numpy as np
import pytest

import border_jax as bj
from border_jax.agents import UpdateInfo
from tests.support.envs import JaxCounter


class Surprised(bj.DQN):
    """By each episode's second step, a hundred times as much as by its first."""

    def update(self, state, batch, key, step, reduce):
        given = (batch.reward == 7) * batch.weight
        metrics = {"dataset_share": given.sum() / batch.weight.sum(), "weight": batch.weight.mean()}
        return state, UpdateInfo(metrics, jnp.where(batch.obs[:, 0] > 0, 1, 0.01))


def train(agent, **options):
    config = bj.TrainerConfig(max_opts=300, warmup_period=100, eval_episodes=0, record_interval=150)
    replay, recorder = bj.ReplayBufferConfig(per_config={"alpha": 1}), bj.MemoryRecorder()
    state = bj.Trainer.build(config, JaxCounter(), None, None, replay, **options).train(agent, recorder)
    assert recorder.series("weight")[-1][1] < 0.8
    return state, recorder


def test_the_normaliser_has_the_statistics_of_the_buffer():
    normalizer = train(Surprised(hidden=(4,), normalize_obs=True))[0].agent.normalizer
    assert (normalizer.mean[0], normalizer.variance[0]) == pytest.approx((0.5, 0.25), abs=0.02)


@pytest.mark.parametrize("fraction", [0.25, 0.5])
@pytest.mark.slow_but_first
def test_a_dataset_has_its_fraction_of_the_critics_weight(fraction):
    zeros = np.zeros(20)
    np.savez("data.npz", observations=np.zeros((20, 3)), actions=zeros, rewards=zeros + 7, terminals=zeros)
    _, recorder = train(
        Surprised(hidden=(4,), reward_scale=1), dataset_config=bj.DatasetConfig("data.npz", None, True, fraction)
    )
    assert [share for _, share in recorder.series("dataset_share")] == pytest.approx([fraction] * 2, abs=1e-4)
