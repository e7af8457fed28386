from functools import cache

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import border_jax as bj
from border_jax import backend
from border_jax.agents import td_target
from border_jax.core.generator import root_key
from border_jax.core.types import Transition
from border_jax.core.windows import NSteps
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import ActionSpec, ObservationSpec, Spec

DRAWS = 512


@cache
def compiled(path, n_envs=1, length=8, n_step=1, stack=1, prioritized=False, gamma=0.9, shape_reward=jax.numpy.asarray):
    spec = Spec(ObservationSpec.of(spaces.Box(0, 1e6, (1,)), frame_stack=stack), ActionSpec.of(spaces.Discrete(1000)))
    config = bj.ReplayBufferConfig(n_step=n_step, per_config={"alpha": 1, "beta_0": 1} if prioritized else None)
    buffer = ReplayBuffer(config, spec, n_envs, length, NSteps(gamma, n_step), shape_reward)
    sample = jax.jit(lambda state: buffer.sample(state, root_key(0), DRAWS, np.uint32(0)))
    return jax.jit(buffer.init), jax.jit(buffer.push), sample, jax.jit(buffer.update_priorities)


class Replay:
    """A buffer beside plain lists of all that it was given. An action is its step's place in the env."""

    def __init__(self, **settings):
        init, self._push, self._sample, self._update = compiled(backend.current().name, **settings)
        self.state, self.stack = init(), settings.get("stack", 1)
        self.streams = [[] for _ in range(settings.get("n_envs", 1))]
        self._frames = [[] for _ in self.streams]

    def step(self, env_index=0, reward=1.0, end=None):
        """Frames count up, and jump to the next hundred at a reset. A lost life is terminal but resets nothing."""
        frames, steps = self._frames[env_index], self.streams[env_index]
        first = not frames
        if first:
            frames += [100 * len(steps) + 100_000 * env_index] * self.stack
        frames.append(frames[-1] + 1)
        stacks = (frames[-self.stack - 1 : -1], frames[-self.stack :])
        obs, next_obs = (np.float32(stack).reshape((-1, 1) if self.stack > 1 else -1) for stack in stacks)
        terminated = end in ("terminated", "life lost")
        steps.append(Transition(obs, np.int32(len(steps)), np.float32(reward), next_obs, terminated, first))
        self.state = self._push(self.state, Transition(*(np.array([value]) for value in steps[-1][:-1])), env_index)
        if end in ("terminated", "truncated"):
            frames.clear()

    def push_to_no_effect(self, env_index):
        junk = jax.tree.map(lambda value: np.array([value]) * 0, self.streams[env_index][-1])._replace(
            first=np.ones(1, bool)
        )
        same = self._push(
            self.state,
            jax.tree.map(lambda x, y: x.astype(np.asarray(y).dtype), junk, self.streams[env_index][-1]),
            env_index,
            np.False_,
        )
        assert jax.tree.all(jax.tree.map(np.array_equal, same, self.state))

    def prioritize(self, slots, errors):
        self.state = self._update(self.state, np.int32(slots), np.float32(errors))

    def sample(self):
        return jax.device_get(self._sample(self.state))

    def target(self, action):
        batch, _ = self.sample()
        return float(td_target(batch, np.full(DRAWS, 10.0))[batch.action.tolist().index(action)])


def window(steps, start, n_step):
    taken = [steps[start]]
    for step in steps[start + 1 : start + n_step]:
        if taken[-1].terminated or step.first:
            break
        taken.append(step)
    reward = sum(0.9**k * step.reward for k, step in enumerate(taken))
    return reward, taken[-1].next_obs, 0 if taken[-1].terminated else 0.9 ** len(taken)


EVENTS = st.tuples(
    st.sampled_from([0, 0, 0, 1, 1, 2]),
    st.integers(-5, 5),
    st.sampled_from([None, None, None, "truncated", "terminated", "life lost"]),
    st.none() | st.integers(-3, 3).filter(bool),
)


@pytest.mark.parametrize(
    ("n_envs", "length", "n_step", "stack", "prioritized"),
    [
        (1, 5, 1, 1, False),
        (3, 6, 3, 1, True),
        (3, 7, 2, 4, False),
        (3, 6, 4, 2, True),
        (2, 2, 5, 3, True),
        (2, 1, 2, 2, True),
        (40, 3, 2, 1, False),
    ],
)
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(events=st.lists(EVENTS, min_size=25, max_size=60))
def test_replay_equals_a_plain_model_after_every_step(either_path, n_envs, length, n_step, stack, prioritized, events):
    replay = Replay(n_envs=n_envs, length=length, n_step=n_step, stack=stack, prioritized=prioritized)
    priorities, largest = {}, 1
    for env_index, reward, end, error in events:
        env_index = 17 * env_index % n_envs
        replay.step(env_index, reward, end)
        replay.push_to_no_effect(env_index)
        priorities[env_index, len(replay.streams[env_index]) - 1] = largest
        batch, slots = replay.sample()
        _, rows, counts = np.unique(slots, return_index=True, return_counts=True)
        drawn = [(slots[row] // length, batch.action[row]) for row in rows]

        stored = set()
        for number, steps in enumerate(replay.streams):
            kept = steps[-length:]
            # An episode's start takes a frame of its own, and there is room for only two such.
            while stack > 1 and sum(1 + step.first for step in kept[1:]) > length + 1:
                kept = kept[1:]
            stored |= {(number, step.action) for step in kept}
        assert set(drawn) == stored and len(drawn) == len(stored)

        for row, (number, start) in zip(rows, drawn, strict=True):
            reward, next_obs, discount = window(replay.streams[number], start, n_step)
            assert batch.obs[row].tolist() == replay.streams[number][start].obs.tolist()
            assert batch.next_obs[row].tolist() == next_obs.tolist()
            assert abs(batch.reward[row] - reward) + abs(batch.discount[row] - discount) < 1e-5
        mass = np.array([priorities[item] for item in drawn])
        assert np.abs(counts - DRAWS * mass / mass.sum()).max() < (2.01 if prioritized else 60)
        assert np.abs(batch.weight[rows] - mass.min() / mass).max() < 1e-5
        if prioritized and error:
            replay.prioritize([slots[rows[error % len(rows)]]], [error])
            priorities[drawn[error % len(rows)]], largest = abs(error), max(largest, abs(error))


@pytest.mark.parametrize("earlier", [0, 6, 15], ids=["fresh", "across the ring's end", "wrapped"])
@pytest.mark.parametrize(("end", "target"), [(None, 12.52), ("truncated", 10.9), ("terminated", 2.8)])
def test_n_step_targets(earlier, end, target):
    replay = Replay(n_step=3)
    for _ in range(earlier):
        replay.step(reward=1000)
    replay.step(reward=1)
    replay.step(reward=2, end=end)
    replay.step(reward=3)
    assert replay.target(earlier) == pytest.approx(target)
    assert replay.target(earlier + 2) == pytest.approx(3 + 0.9 * 10), "a window stops at the cursor"


@pytest.mark.parametrize("n_envs", [1, 3])
def test_with_recency_a_sample_is_the_newest_of_several_draws(n_envs):
    spec = Spec(ObservationSpec.of(spaces.Box(0, 1, (1,))), ActionSpec.of(spaces.Discrete(9)))
    buffer = ReplayBuffer(bj.ReplayBufferConfig(recency=2), spec, n_envs, 4, NSteps(0.9, 1))
    state, obs, no = buffer.init(), np.zeros((n_envs, 1), np.float32), np.zeros(n_envs, bool)
    for time in range(6):
        state = jax.jit(buffer.push)(state, Transition(obs, np.full(n_envs, time, np.int32), obs[:, 0], obs, no, no))
    times = jax.jit(lambda state: buffer.sample(state, root_key(0), 20_000, np.uint32(0))[0].action)(state)
    np.testing.assert_allclose(np.bincount(times) / 20_000, [0, 0, *np.diff(np.arange(5) ** 3) / 64], atol=0.01)


def test_reward_scale_and_shift_apply_to_each_step_of_a_window():
    replay = Replay(n_step=3, shape_reward=bj.DQN(reward_scale=2, reward_shift=-1).shape_reward)
    replay.step(reward=1)
    replay.step(reward=2, end="terminated")
    replay.step(reward=3)
    assert replay.target(0) == pytest.approx(1 + 0.9 * 3)


def test_stacks_end_with_the_true_successor_and_never_mix_episodes():
    replay = Replay(stack=3)
    for end in (None, "truncated", None):
        replay.step(end=end)
    batch, _ = replay.sample()
    assert np.unique(np.hstack([batch.obs, batch.next_obs])[..., 0], axis=0).tolist() == [
        [0, 0, 0, 0, 0, 1],
        [0, 0, 1, 0, 1, 2],
        [200, 200, 200, 200, 200, 201],
    ]


def test_priorities_set_probabilities_and_weights_and_a_new_item_gets_the_largest():
    replay = Replay(prioritized=True)
    for _ in range(3):
        replay.step()
    replay.prioritize([0, 1, 2], [1, 2, -3])
    batch, slots = replay.sample()
    np.testing.assert_allclose(np.bincount(slots) / DRAWS, [1 / 6, 1 / 3, 1 / 2], atol=2 / DRAWS)
    np.testing.assert_allclose(batch.weight, np.array([1, 1 / 2, 1 / 3])[slots], rtol=1e-5)

    replay = Replay(prioritized=True)
    replay.step()
    replay.prioritize([0, 0, 0], [2.5] * 3)
    replay.prioritize([0, 0, 0], [0.5] * 3)
    replay.step()
    np.testing.assert_allclose(replay.state.priorities.sums[0][0, :3], [0.5, 2.5, 0], rtol=1e-5)


@pytest.mark.parametrize("n_envs", [1, 16])
def test_a_pong_transition_costs_at_most_7200_bytes(n_envs):
    frames = ObservationSpec.of(spaces.Box(0, 255, (84, 84), np.uint8), frame_stack=4)
    config = bj.ReplayBufferConfig(n_step=3, per_config={})
    buffer = ReplayBuffer(
        config, Spec(frames, ActionSpec.of(spaces.Discrete(6))), n_envs, 300_000 // n_envs, NSteps(0.99)
    )
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(buffer.init)))
    assert 84 * 84 < size / 300_000 <= 7200
