import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax.agents import Latest
from border_jax.core.types import Transition
from border_jax.replay.buffer import ReplayBuffer
from tests.agents.reference import KEY, OBS, output, random_like, spec
from tests.support.runs import slow_but, train_in_two_parts

STEPS, ENVS, GAMMA, LAMBDA = 5, 2, 0.9, 0.6


def test_its_targets_are_pengs_returns_of_the_latest_steps():
    agent, rng = bj.PQN(hidden=(4,), gamma=GAMMA, q_lambda=LAMBDA).bind(spec(True)), np.random.default_rng(0)
    params = random_like(jax.eval_shape(agent.init, KEY)).critic.params
    buffer = ReplayBuffer(bj.ReplayBufferConfig(), spec(True), ENVS, STEPS, Latest(GAMMA, STEPS))
    obs, next_obs = rng.normal(size=(2, 8, ENVS, OBS)).astype(np.float32)
    reward, terminal, first = rng.normal(size=(8, ENVS)).astype(np.float32), *np.zeros((2, 8, ENVS), bool)
    terminal[4, 0] = first[5, 0] = first[6, 1] = True  # the second env's episode is cut off

    @jax.jit
    def returns():
        steps = Transition(obs, np.zeros((8, ENVS), np.int32), reward, next_obs, terminal, first)
        state = jax.lax.scan(lambda state, step: (buffer.push(state, step), None), buffer.init(), steps)[0]
        return agent.returns(params, buffer.sample(state, KEY, 1, 0)[0])

    def expected(time, env):
        best = output(params, next_obs[time, env]).max()
        goes_on = time < 7 and not first[time + 1, env]
        later = (1 - LAMBDA) * best + LAMBDA * expected(time + 1, env) if goes_on else best
        return reward[time, env] + GAMMA * later * (not terminal[time, env])

    np.testing.assert_allclose(
        returns(), [[expected(time, env) for time in range(3, 8)] for env in range(ENVS)], rtol=1e-4
    )


LAYOUTS = {
    "jax": {"env": {"id": "CartPole-v1", "backend": "jax"}},
    "masks": {"env": {"id": "Taxi-v4", "action_mask": "info.action_mask", "num_envs": 2, "max_episode_steps": 9}},
    "seeds and devices": {"env": {"id": "CartPole-v1", "num_envs": 2}, "seed": [0, 1], "devices": 2},
}
SMALL = {
    "agent": {"name": "pqn", "hidden": [8], "rollout": 4, "batch_size": 4},
    "trainer": {"max_opts": 8, "eval_episodes": 1},
}


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "jax"))
def test_it_resumes_exactly_and_learns_once_from_each_rollout(layout):
    assert train_in_two_parts(SMALL | LAYOUTS[layout], stop=3)["env_steps"] == 8 * 4 * (16 if layout == "jax" else 2)


def test_what_needs_a_longer_replay_is_refused():
    with pytest.raises(bj.ConfigError, match="latest steps alone"):
        bj.train(SMALL | LAYOUTS["jax"], {"replay.per_config": {}})
