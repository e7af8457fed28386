"""Scoring a policy on fixed episodes."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax.agents.learner import Learner, PolicyState
from border_jax.config import EnvConfig, TrainerConfig
from border_jax.core.keys import Stream, draw_key, stream_keys
from border_jax.core.types import ENDED, INFO, LENGTH, RETURN, Array
from border_jax.envs.host_lane import HostLane
from border_jax.envs.jax_env import Episode, JaxLane
from border_jax.envs.make import make_jax_env
from border_jax.envs.pool import Pool, make_pool
from border_jax.policies.policy import Policy
from border_jax.record import Record

logger = logging.getLogger(__name__)
_MAX_HOST_ENVS = 16
_LONG_EPISODE = 5_000


class Abandoned(Exception):
    """The evaluation gave way to a request to stop."""


class Evaluator:
    """Plays the same episodes each time, as a batch, and reports their mean undiscounted return.

    Any object with such an `evaluate` can take its place. An episode is cut off after `max_steps`.
    """

    def __init__(self, env: EnvConfig, episodes: int = 10, max_steps: int = TrainerConfig.eval_max_steps) -> None:
        self.env, self.episodes, self.max_steps = env, episodes, max_steps
        self._should_stop: Callable[[], object] = lambda: False
        self._learner: Learner | None = None
        self._pool: Pool | None = None
        self._compiled: Any = None

    def evaluate(self, policy: Policy, seed: int) -> Record:
        """A record with `eval_reward`, and `eval_<key>` for each of the env's `info_keys`."""
        means = self._play(policy, seed, Stream.EVALUATE).mean(0)
        extras = {f"eval_{key}": float(mean) for key, mean in zip(self.env.info_keys, means[INFO:], strict=True)}
        return {"eval_reward": float(means[RETURN]), **extras}

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._learner = self._pool = self._compiled = None

    def _play(self, policy: Policy, seed: int, stream: Stream) -> np.ndarray:
        """A row for each episode, as in `Step.episode`."""
        learner = policy._learner
        if learner is not self._learner:
            self.close()
            self._learner = learner
        if self.env.on_host:
            rows = self._play_on_host(learner, policy._state, (seed, int(stream)))
        else:
            self._compiled = self._compiled or jax.jit(self._play_on_device, static_argnums=(0, 3))
            rows = np.asarray(self._compiled(learner, policy._state, np.uint32(seed), stream), np.float64)
        if n_cut := int((rows[:, ENDED] == 0).sum()):
            logger.warning(
                "%d evaluation episodes did not end within trainer.eval_max_steps (%d), and count as far as they "
                "got; env.max_episode_steps sets a time limit",
                *(n_cut, self.max_steps),
            )
        return rows

    def _play_on_host(self, learner: Learner, state: PolicyState, identity: tuple[int, int]) -> np.ndarray:
        size = min(self.episodes, _MAX_HOST_ENVS)
        self._pool = self._pool or make_pool(self.env, learner.spec, size)
        rows = np.zeros((self.episodes, INFO + len(self.env.info_keys)))
        for start in range(0, self.episodes, size):
            playing = list(range(min(size, self.episodes - start)))
            obs = self._pool.call(HostLane.begin, playing, [identity] * len(playing), [start + i for i in playing])
            obs += obs[:1] * (size - len(obs))  # one batch size, so one compilation
            for length in range(1, self.max_steps + 1):
                if self._should_stop():
                    raise Abandoned
                actions = np.asarray(learner.compiled_act(state, jax.tree.map(lambda *x: np.array(x), *obs)))
                outcomes = self._pool.call(HostLane.step, playing, actions[playing])
                for lane, outcome in zip(playing.copy(), outcomes, strict=True):
                    obs[lane] = outcome.next_obs
                    if outcome.summary:
                        rows[start + lane] = outcome.summary
                        playing.remove(lane)
                    else:
                        rows[start + lane, RETURN] += outcome.reward
                        rows[start + lane, LENGTH] = length
                if not playing:
                    break
                if length == _LONG_EPISODE and not (start or self.env.max_episode_steps or self.env.atari):
                    logger.info(
                        "Still evaluating, at step %d of an episode. If it never ends, set env.max_episode_steps.",
                        length,
                    )
        return rows

    def _play_on_device(self, learner: Learner, state: PolicyState, seed: Array, stream: Stream) -> Array:
        lane = JaxLane(make_jax_env(self.env), self.env, learner.spec)

        def play(number: Array) -> Array:
            key = draw_key(stream_keys(seed, 0), stream, number)

            def goes_on(carry: tuple[Episode, Array]) -> Array:
                episode, row = carry
                return (row[ENDED] == 0) & (episode.length < self.max_steps)

            def step(carry: tuple[Episode, Array]) -> tuple[Episode, Array]:
                episode, _ = carry
                action = learner.act(state, jax.tree.map(lambda part: part[None], episode.obs))[0]
                episode, step = lane.step(jax.random.fold_in(key, episode.length + 1), episode, action)
                return episode, step.episode

            start = (lane.begin(jax.random.fold_in(key, 0)), jnp.zeros(INFO + len(self.env.info_keys)))
            episode, row = jax.lax.while_loop(goes_on, step, start)
            return row.at[RETURN].set(episode.total_reward).at[LENGTH].set(episode.length)

        return jax.vmap(play)(jnp.arange(self.episodes))
