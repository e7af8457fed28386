"""Small environments whose right answers are known, and a look into a trainer's replay."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from border_jax.core.windows import NSteps
from border_jax.envs.jax_episodes import JaxEpisodes
from border_jax.envs.kinds import probe
from border_jax.replay.buffer import ReplayBuffer

# (terminated, truncated) of the episodes that `Counter` plays
ENDINGS = ((False, True), (True, False), (True, True))


class Counter(gym.Env):
    """Counts 0, 1, 2 in one float64 array that it changes in place, with reward 1 and actions -1, 0 and 1.

    The observation's second entry is the episode's ending, and its third the last action.
    """

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, size=3):
        self.observation_space = spaces.Box(-9, 9, (size,), np.float64)
        self._obs = np.zeros(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._obs[:] = 0
        self._obs[1] = self.np_random.integers(3)
        return self._obs, {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == np.int64 and action.shape == (), repr(action)
        self._obs[3:] = self._obs[0] = self._obs[0] + 1
        self._obs[2] = action
        ending = ENDINGS[int(self._obs[1])] if self._obs[0] == 2 else (False, False)
        return self._obs, 1.0, *ending, {"count": self._obs[0]}


class JaxCounter:
    """`Counter` in JAX."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), Counter.action_space

    def reset(self, key):
        obs = jnp.zeros(3).at[1].set(jax.random.randint(key, (), 0, 3).astype(float))
        return obs, obs

    def step(self, key, state, action):
        obs = jnp.array([state[0] + 1, state[1], action])
        terminated, truncated = jnp.array(ENDINGS)[obs[1].astype(int)] & (obs[0] == 2)
        return obs, obs, 1.0, terminated, truncated, {"count": obs[0]}


class Random(gym.Env):
    """Samples of any observation space, for three steps. It keeps what it gave and got."""

    def __init__(self, observation_space, action_space=Counter.action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self._length = 0
        return self._observe(), {}

    def step(self, action):
        self.actions.append(action)
        self._length += 1
        return self._observe(), 0.0, False, self._length == 3, {}

    def _observe(self):
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]


class Camera(Random):
    def __init__(self):
        super().__init__(spaces.Dict(camera=spaces.Box(0, 255, (7, 7, 1), np.uint8), joints=spaces.Box(-1, 1, (2,))))


class Faulty(gym.Wrapper):
    """Breaks on its step number `after`, counted over all episodes."""

    def __init__(self, env, fault, after):
        super().__init__(env)
        self._fault, self._left = fault, after

    def step(self, action):
        obs, *rest = self.env.step(action)
        self._left -= 1
        if self._left == 0:
            if self._fault == "raises":
                raise RuntimeError("the simulator fell over")
            obs = obs[:-1] if self._fault == "short" else obs[None]
        return obs, *rest


def jax_steps(config):
    """A function from the actions of one JAX env to its last episodes and all its steps."""
    envs, keys = JaxEpisodes(config, probe_spec(config)), jax.random.key(0)[None]

    def step(episodes, action):
        episodes, step = envs.step(keys, episodes, action[None])
        return envs.restart(keys, episodes, step.episode[:, 0] > 0), jax.tree.map(lambda x: x[0], step)

    return lambda actions: jax.lax.scan(step, envs.begin(keys), actions)


def stored(trainer, state, gamma=0.99):
    """All that a one-device trainer's replay holds, as a batch that is `[env, time]`. The ring has not wrapped."""
    ring = state.replay.ring
    n_envs, length = len(ring.size), len(ring.rows[0]) // len(ring.size)
    n_step = trainer.replay_buffer_config.n_step
    view = NSteps(gamma, 1 if n_step == "auto" else n_step)
    buffer = ReplayBuffer(trainer.replay_buffer_config, trainer._trained[1].spec, n_envs, length, view)
    env_index, time = np.indices((n_envs, int(ring.size[0])), np.int32)
    batch = jax.jit(buffer.read)(ring, env_index.ravel(), time.ravel(), np.ones(env_index.size))
    return jax.tree.map(lambda x: np.reshape(np.array(x), (*env_index.shape, *x.shape[1:])), batch)


def drive(trainer, agent, n_steps):
    """The state after that many `train_step`s, and their records."""
    state, records = trainer.init(agent), []
    for _ in range(n_steps):
        state, record = trainer.train_step(agent, state)
        records.append(record)
    trainer.close()
    return state, records


def probe_spec(config):
    return probe(config)[0]
