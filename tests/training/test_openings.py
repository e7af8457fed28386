"""Extras that sum, and envs that sit steps out."""

from dataclasses import dataclass

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import Extra
from tests.support.runs import logged, saved_arrays, tiny, train_in_two_parts


class Wears(gym.Env):
    """Steps 1 to 4 pay their number, and wear each of two parts by a multiple of that."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {"wear": 2.0 * self.time, "parts": self.time * np.array([2, -3])}
        return np.float32([self.time]), self.time, self.time == 4, False, info


class JaxWears:
    observation_space, action_space = Wears.observation_space, Wears.action_space

    def reset(self, key):
        return 0.0, jnp.zeros(1)

    def step(self, key, time, action):
        time += 1
        return time, time[None], time, time == 4, False, {"wear": 2 * time, "parts": time * jnp.array([2, -3])}


@dataclass(frozen=True, kw_only=True)
class Sums(bj.DQN):
    def declare_extras(self):
        return {"parts": Extra((2,), info="parts", at="sum")}

    def update(self, state, batch, key, step, reduce):
        state, info = super().update(state, batch, key, step, reduce)
        error = jnp.abs(batch.extras["parts"] - batch.reward[:, None] * np.array([2, -3])).max()
        return state, info._replace(metrics=info.metrics | {"error": error, "largest": batch.reward.max()})


@pytest.mark.parametrize(
    "more",
    [
        {"env.entry_point": f"{__name__}:Wears", "agent.memory": {"size": 2, "length": 2, "burn_in": 1}},
        {"env.entry_point": f"{__name__}:JaxWears", "env.backend": "jax"},
    ],
    ids=["on the host, in sequences", "in JAX"],
)
def test_an_extra_sums_as_rewards_do_and_an_episode_reports_its_total(more):
    overrides = {"env.id": None, "env.info_totals": ["wear"], "replay.n_step": 3, "trainer.opt_interval": 1}
    overrides |= {"agent.name": f"{__name__}:Sums", "agent.gamma": 0.5, "agent.reward_scale": 1}
    bj.train(tiny("dqn", overrides | more), out="run")
    assert max(error for _, error in logged("run", "error")) < 1e-5
    assert max(largest for _, largest in logged("run", "largest")) == pytest.approx(5, abs=0.3)
    assert {total for tag in ("episode_total_wear", "eval_total_wear") for _, total in logged("run", tag)} == {20}


class TakesTurns(bj.HostEnvs):
    """Each env counts to 3, and sits out every other step, in which it shows and pays nonsense."""

    observation_space, action_space, may_idle = spaces.Box(-9, 9, (1,)), spaces.Discrete(2), True

    def __init__(self, config, size):
        self.calls = np.zeros(size, int)

    def reset(self, lanes, seeds):
        self.calls[list(lanes)] = 0
        return np.zeros((len(lanes), 1))

    def step(self, lanes, actions):
        self.calls[list(lanes)] += 1
        return [turn(calls, np) for calls in self.calls[list(lanes)]]


def turn(calls, xp):
    active = calls % 2 == 1
    count = xp.where(active, (calls + 1) // 2, -9)
    return count[..., None] * 1.0, count * 1.0, calls == 5, xp.zeros_like(active), {"active": active}


class JaxTakesTurns(bj.JaxEnvs):
    observation_space, action_space, may_idle = TakesTurns.observation_space, TakesTurns.action_space, True

    def __init__(self, config):
        pass

    def reset(self, keys):
        return jnp.zeros(len(keys), int), jnp.zeros((len(keys), 1))

    def step(self, keys, calls, actions):
        return calls + 1, *turn(calls + 1, jnp)


@pytest.mark.optimized
@pytest.mark.parametrize("kind", ["TakesTurns", "JaxTakesTurns"])
def test_a_step_that_an_env_sits_out_is_neither_stored_nor_scored_and_a_resume_is_exact(kind):
    env = {"backend": f"{__name__}:{kind}", "num_envs": 2}
    summary = train_in_two_parts(tiny("dqn", {"env": env}))
    arrays = saved_arrays("run")
    size = arrays["state.replay.size"][0]
    assert size == 24 and summary["eval_reward"] == 6  # Each env has had 40 steps, and was active in three of five.
    assert arrays["transitions.obs"][: 2 * size : 2, 0].tolist() == [0, 1, 2] * 8
    assert arrays["transitions.reward"][: 2 * size : 2].tolist() == [1, 2, 3] * 8
    assert {length for _, length in logged("run", "episode_length")} == {3}
