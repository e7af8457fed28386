"""What the decisions share: their units, how a policy is played, and the score."""

import itertools
import zlib
from functools import cached_property

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

_SCORING_STEPS, _FEWEST_EPISODES, _SCORING_SEED = 200_000, 100, 2**20
_GRID = 41


class Task:
    """A subclass has `setup(rng)`, `start(key)`, `move(key, state, action)`, `features(state)` and `best(state)`.

    `move` returns the next state and the reward. `best` is the best policy, which sees the true state.
    """

    kind: str
    length: int
    has_deadline = False  # Whether the last step terminates the episode. Otherwise it is a time limit.
    fixed_is_ruinous = False
    fee = 0.0
    action_mask = None

    def __init__(self, draw=0):
        rng = np.random.default_rng([draw, zlib.crc32(type(self).__name__.encode())])
        self.setup(rng)
        (size,) = jax.eval_shape(lambda: self.features(self.start(jax.random.key(0)))).shape
        self._units, self._reward_unit = np.float32(10 ** rng.uniform(-2, 3, size)), float(10 ** rng.uniform(-2, 3))
        self.observation_space, self.max_episode_steps = spaces.Box(-np.inf, np.inf, (size,)), self.length

    def sense(self, key, state):
        return self.features(state)

    def info(self, state):
        return {}

    def reset(self, key):
        start_key, sense_key = jax.random.split(key)
        state = self.start(start_key)
        outcome = (state, jnp.int32(0)), self.sense(sense_key, state) * self._units
        return (*outcome, self.info(state)) if self.action_mask else outcome

    def step(self, key, state, action):
        (state, time), (move_key, sense_key) = state, jax.random.split(key)
        state, reward = self.move(move_key, state, action)
        obs, reward = self.sense(sense_key, state) * self._units, (reward + self.fee) * self._reward_unit
        return (state, time + 1), obs, reward, self.has_deadline & (time + 1 == self.length), False, self.info(state)

    @property
    def n_episodes(self):
        return max(_FEWEST_EPISODES, _SCORING_STEPS // self.length)

    def play(self, decide, n_episodes=None, seed=_SCORING_SEED):
        """Return the mean return without the fee, of `decide(state, observation, info)`. All meet the same luck."""

        def episode(key):
            def step(carry, key):
                state, obs = carry
                state, obs, reward, *_ = self.step(key, state, decide(state[0], obs, self.info(state[0])))
                return (state, obs), reward / self._reward_unit - self.fee

            keys = jax.random.split(key, self.length + 1)
            return jax.lax.scan(step, self.reset(keys[0])[:2], keys[1:])[1].sum()

        return jax.vmap(episode)(jax.random.split(jax.random.key(seed), n_episodes or self.n_episodes)).mean()

    def log(self, n_rows, seed):
        """Return the arrays of a dataset, from a poor rule with a fifth of its actions random, and its mean return.

        The rule is the best fixed action. Where that is ruinous, it is half of what the best policy does.
        """
        self.action_space.seed(seed)
        draws = [self.action_space.sample() for _ in range(n_rows - n_rows % self.length)]
        random = jax.tree.map(lambda *parts: np.reshape(parts, (-1, self.length, *parts[0].shape)), *draws)
        fixed = None if self.fixed_is_ruinous else self._best_fixed[0]

        def step(carry, given):
            (state, obs), (key, random) = carry, given
            space, info = self.action_space, self.info(state[0])
            rule = jnp.clip(self.best(state[0]) / 2, space.low, space.high) if fixed is None else fixed
            explores = jax.random.bernoulli(jax.random.fold_in(key, 9), 0.2)
            action = self.legal(jax.tree.map(lambda *both: jnp.where(explores, *both), random, rule), info)
            state, after, reward, terminated, _, next_info = self.step(key, state, action)
            row = {"observations": obs, "next_observations": after, "rewards": reward, "terminals": terminated}
            row |= {"timeouts": state[1] == self.length}
            row |= {f"actions/{k}": x for k, x in action.items()} if isinstance(action, dict) else {"actions": action}
            row |= {"action_masks": info["legal"], "next_action_masks": next_info["legal"]} if self.action_mask else {}
            return (state, after), row

        def episode(key, random):
            keys = jax.random.split(key, self.length + 1)
            return jax.lax.scan(step, self.reset(keys[0])[:2], (keys[1:], random))[1]

        rows = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(seed), n_rows // self.length), random)
        mean_return = float((rows["rewards"] / self._reward_unit - self.fee).sum(1).mean())
        return {name: np.asarray(x).reshape(-1, *x.shape[2:]) for name, x in rows.items()}, mean_return

    def fixed_actions(self):
        """Return the candidates for the best fixed action, stacked."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return np.arange(space.n)
        return np.array(list(itertools.product(*np.linspace(space.low, space.high, _GRID).T)), np.float32)

    def legal(self, action, info):
        """Return the action, or the first legal one if that is not legal."""
        return jnp.where(info["legal"][action], action, info["legal"].argmax()) if self.action_mask else action

    @cached_property
    def references(self):
        """The mean returns of the best fixed action, and of the best policy."""
        best = float(jax.jit(lambda: self.play(lambda state, obs, info: self.best(state)))())
        return -np.inf if self.fixed_is_ruinous else self._best_fixed[1], best

    @cached_property
    def _best_fixed(self):
        def play_fixed(action):
            return self.play(lambda state, obs, info: self.legal(action, info))

        returns = np.asarray(jax.lax.map(play_fixed, self.fixed_actions()))
        return jax.tree.map(lambda x: x[returns.argmax()], self.fixed_actions()), float(returns.max())

    def score(self, mean_return):
        """Return the share of the way from the best fixed action to the best policy, or the least cost over ours."""
        fixed, best = self.references
        return best / mean_return if self.fixed_is_ruinous else (mean_return - fixed) / (best - fixed)


def relative_value_iteration(backup, values, tolerance=1e-7):
    """Return the action values of the policy with the best mean reward. `backup(values)` has actions last."""
    while True:
        action_values = backup(values)
        change = action_values.max(-1) - values
        if np.ptp(change) < tolerance:
            return action_values
        values = values + (change - change.flat[0]) / 2  # Half a step converges on periodic chains too.


class ThroughGymnasium(gym.Env):
    """A task as an ordinary Gymnasium env."""

    def __init__(self, task):
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self._reset = jax.jit(lambda seed: task.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, state, action: task.step(jax.random.key(seed), state, action))
        self._length = task.length

    def _seed(self):
        return self.np_random.integers(2**32, dtype=np.uint32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, obs, *info = self._reset(self._seed())
        return np.array(obs), jax.tree.map(np.array, dict(*info))

    def step(self, action):
        self._state, obs, reward, terminated, _, info = self._step(self._seed(), self._state, action)
        truncated = not terminated and int(self._state[1]) == self._length
        return np.array(obs), float(reward), bool(terminated), truncated, jax.tree.map(np.array, info)
