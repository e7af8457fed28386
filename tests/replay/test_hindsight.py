"""Hindsight replay: which goals it draws, what follows from them, and what it refuses."""

from collections import Counter

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import Batch, RewardScale
from border_jax.cli import main
from border_jax.core.generator import root_key
from border_jax.core.types import Transition
from border_jax.core.windows import NSteps
from border_jax.hindsight.relabelling import Hindsight
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from border_jax.spaces.extra import COUNTING
from tests.support.runs import saved_arrays, tiny, train_in_two_parts

GOALS = spaces.Dict(achieved_goal=spaces.Box(-999, 999, (1,)), desired_goal=spaces.Box(-999, 999, (1,)))
DESIRED = 999


def goal_fn(achieved, desired, radius=0.5):
    reached = jnp.abs(achieved - desired)[..., 0] < radius
    return reached - 1.0, reached


def sample(lengths, strategy="future", length=50, n_step=1, stack=1, fell=False):
    """Each episode counts up from a multiple of 100. The last is unfinished.

    Rows are (from, to, goal, reward, discount).
    """
    spec = Spec(ObservationSpec.of(GOALS, None, stack), ActionSpec.of(spaces.Discrete(2)), COUNTING)
    judge = Hindsight(bj.HindsightConfig(strategy), goal_fn, None)
    buffer = ReplayBuffer(bj.ReplayBufferConfig(n_step=n_step), spec, 1, length, NSteps(0.5, n_step), hindsight=judge)

    def obs(number, step):
        frames = [[100 * number + max(step - back, 0), DESIRED] for back in reversed(range(stack))]
        return np.float32(frames).reshape(1, *spec.observation.stack_shape, 2)

    one = np.ones(1)
    steps = [
        Transition(
            obs(number, step),
            0 * one,
            -one,
            obs(number, step + 1),
            one * (fell and step == size - 1) > 0,
            one * step == 0,
        )
        for number, size in enumerate(lengths)
        for step in range(size)
    ]

    @jax.jit
    def fill_and_sample(steps):
        state = jax.lax.scan(lambda state, step: (buffer.push(state, step), None), buffer.init(), steps)[0]
        return buffer.sample(state, jax.random.key(0), 6000, 0)[0]

    batch = jax.device_get(fill_and_sample(jax.tree.map(lambda *parts: np.stack(parts), *steps)))
    before, after = (part.reshape(6000, stack, 2) for part in (batch.obs, batch.next_obs))
    assert (np.concatenate([before, after], 1)[..., 1] == before[:, :1, 1]).all()
    return np.stack([before[:, -1, 0], after[:, -1, 0], before[:, 0, 1], batch.reward, batch.discount], -1)


@pytest.mark.parametrize("stack", [1, 2])
def test_future_draws_each_later_goal_equally_often_and_recomputes_reward_and_end(stack):
    rows = sample([3], stack=stack)
    assert (rows[:, 2] == DESIRED).mean() == 0.2
    counts = Counter(rows[(rows[:, 0] == 0) & (rows[:, 2] != DESIRED), 2].tolist())
    assert sorted(counts) == [1, 2, 3] and max(counts.values()) < 1.2 * min(counts.values())
    reached = rows[:, 1] == rows[:, 2]
    assert (rows[:, 3] == reached - 1.0).all() and (rows[:, 4] == 0.5 * ~reached).all()


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_are_those_of_the_stored_part_of_the_own_episode_on_a_wrapped_ring(strategy):
    lengths = [9, 12, 1, 35, 3, 4]  # the ring has lost the first episode, and five steps of the second
    rows = sample(lengths, strategy)
    expected = {
        (100 * number + step, 100 * number + goal)
        for number, size in enumerate(lengths[1:], 1)
        for oldest in [5 if number == 1 else 0]
        for step in range(oldest, size)
        for goal in range({"future": step + 1, "final": size, "episode": oldest + 1}[strategy], size + 1)
    }
    found = {(start, goal) for start, _, goal, *_ in rows.tolist() if goal != DESIRED}
    assert found <= expected and len(found) > 0.9 * len(expected)


def test_an_n_step_window_stops_at_the_new_goal_and_a_fall_stays_terminal():
    rows = {tuple(row) for row in sample([4, 1], n_step=3, fell=True).tolist()}
    assert {row for row in rows if row[0] == 0} == {
        (0, 1, 1, 0, 0),
        (0, 2, 2, -1, 0),
        (0, 3, 3, -1.5, 0),
        (0, 3, 4, -1.75, 0.125),
        (0, 3, DESIRED, -1.75, 0.125),
    }
    assert (3, 4, DESIRED, -1, 0) in rows


class Line(gym.Env):
    """As PointMaze's, its `compute_terminated` gives one answer for a whole batch."""

    observation_space, action_space = GOALS, spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-9, 9, (2, 1)).astype(np.float32)
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place = self.place + action
        reward, done = (method(self.place, self.goal, {}) for method in (self.compute_reward, self.compute_terminated))
        return {"achieved_goal": self.place, "desired_goal": self.goal}, reward, done, False, {}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.5) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


def line(**changes):
    env = {"id": None, "entry_point": f"{__name__}:Line", "max_episode_steps": 6}
    return tiny(
        "td3", {"env": env, "replay.hindsight": {}} | {key.replace("__", "."): value for key, value in changes.items()}
    )


def test_it_resumes_exactly_with_memory():
    memory = {"size": 4, "length": 4, "burn_in": 1}
    train_in_two_parts(line(replay__hindsight__goal_fn=f"{__name__}:goal_fn", agent__memory=memory))


@pytest.mark.slow
def test_it_resumes_exactly_with_priorities_n_step_envs_and_seeds():
    fn = f"{__name__}:goal_fn"
    train_in_two_parts(
        line(replay__hindsight__goal_fn=fn, replay__n_step=2, replay__per_config={}, env__num_envs=2, seed=[0, 1])
    )


@pytest.mark.slow
def test_the_envs_own_methods_teach_what_a_goal_fn_does_on_a_dataset_too():
    bj.train(line(seed=[0, 1]), out="own")
    assert main(["collect", "own", "--episodes", "9", "--noise", "0.5", "--out", "data.npz"]) == 0
    bj.train(line(dataset="data.npz"), out="methods")
    bj.train(line(dataset="data.npz", replay__hindsight__goal_fn=f"{__name__}:goal_fn"), out="function")
    name = "models.critic.params.0.output.kernel"
    np.testing.assert_allclose(saved_arrays("methods")[name], saved_arrays("function")[name], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"env": {"id": "Pendulum-v1"}},
            "replay.hindsight: needs a Dict observation with achieved_goal and desired_goal",
        ),
        ({"replay__hindsight__goal_fn": lambda a, d: (-jnp.abs(a - d).sum(), False)}, "goal_fn gives the reward"),
        ({"replay__hindsight__goal_fn": lambda a, d: goal_fn(a, d, 0.7)}, "goal_fn gives the reward 0 .* env gives -1"),
        ({"replay__hindsight__goal_fn": lambda a, d: (goal_fn(a, d)[0], False)}, "terminated False"),
        ({"replay__hindsight__goal_fn": lambda a, d: float(a[0])}, "goal_fn: should be a JAX function"),
        (
            {"env__wrappers": [lambda env: gym.wrappers.TransformReward(env, lambda r: 2 * r)]},
            "the env's compute_reward",
        ),
    ],
)
def test_what_does_not_fit_is_refused_at_the_start(changes, message, tmp_path):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train(line(**changes), out="run")
    assert not (tmp_path / "run").exists()


class Dial(gym.Env):
    """Turning it to the goal pays 1 and ends the episode, and each turn has a fine that only the info tells."""

    action_space = spaces.Discrete(2)

    def __init__(self, several=False, fine=0.0):
        self.fine, goals = fine, spaces.MultiDiscrete([5], start=[1]) if several else spaces.Discrete(5, start=1)
        self.observation_space = spaces.Dict(achieved_goal=goals, desired_goal=goals)

    def _look(self):
        shape = self.observation_space["desired_goal"].shape
        return {"achieved_goal": np.reshape(self.place, shape), "desired_goal": np.reshape(self.goal, shape)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.choice(5, 2, replace=False) + 1
        return self._look(), {}

    def step(self, action):
        self.place = (self.place + 2 * action - 2) % 5 + 1
        reward = self.compute_reward(*self._look().values(), {"fine": self.fine})
        return self._look(), float(reward), self.place == self.goal, False, {}

    def compute_reward(self, achieved, desired, info):
        return np.all(achieved == desired) - info.get("fine", 0.0)


def dials(num_envs):
    return gym.vector.AsyncVectorEnv([Dial] * num_envs, context="spawn")


@pytest.mark.parametrize(
    ("env", "fine"),
    [
        ({"entry_point": Dial}, 0),
        ({"entry_point": Dial, "kwargs": {"several": True, "fine": 0.25}}, 0.25),
        pytest.param({"entry_point": dials, "backend": "vector"}, 0, marks=pytest.mark.slow),
    ],
    ids=["discrete", "a fine", "async"],
)
def test_a_new_goal_ends_the_episode_as_the_envs_own_does_and_keeps_its_fine(env, fine):
    replay, agent = bj.ReplayBufferConfig(100, hindsight={}), bj.DQN(hidden=(4,))
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=1, warmup_period=60, eval_episodes=0), bj.EnvConfig(**env), None, None, replay
    )
    state, buffer = trainer.train(agent), trainer._trained[1].steps.replay
    batch = jax.device_get(jax.jit(lambda: buffer.sample(state.replay, root_key(0), 200, 0)[0])())
    reached = (batch.next_obs[:, :5] == batch.next_obs[:, 5:]).all(-1)
    assert (
        40 < reached.sum() < 180 and (batch.reward == reached - fine).all() and ((batch.discount == 0) == reached).all()
    )


def test_the_rewards_scale_follows_the_goals_that_are_learned_from():
    ones = np.ones(4, np.float32)
    batch = Batch(None, None, ones, None, ones / 2, ones, {"discounted_return": 0 * ones, "@relabelled": ones > 0})
    assert 2 / RewardScale.empty().updated(batch, lambda tree, *_: tree).divisor(5) == 5
