"""Scoring policies on fixed episodes."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.config import EnvConfig, TrainerConfig
from border_jax.core.keys import Stream, draw_key, stream_keys
from border_jax.core.masking import largest_of_seeds
from border_jax.core.types import ENDED, INFO, LENGTH, RETURN, Array
from border_jax.envs.host_episodes import HostEpisodes
from border_jax.envs.jax_episodes import Episodes, JaxEpisodes
from border_jax.envs.mistakes import MISTAKE, MISTAKES
from border_jax.envs.watch import Abandoned
from border_jax.errors import EnvError
from border_jax.policies.policy import Policy
from border_jax.record import Record

logger = logging.getLogger(__name__)
_MAX_HOST_ENVS = 16  # or one for each seed
_LONG_EPISODE = 5_000


class Evaluator:
    """Plays the same episodes each time, as a batch, and reports their mean undiscounted return.

    Any object with such an `evaluate` can take its place. An episode is cut off after `max_steps`.
    """

    def __init__(self, env: EnvConfig, episodes: int = 10, max_steps: int = TrainerConfig.eval_max_steps) -> None:
        self.env, self.episodes, self.max_steps = env, episodes, max_steps
        self._should_stop: Callable[[], object] = lambda: False
        self._player: _HostPlayer | _JaxPlayer | None = None
        self._made_for: tuple[Any, ...] = ()

    def evaluate(self, policy: Policy, seed: int) -> Record:
        """A record with `eval_reward`, and `eval_<key>` for each of the env's `info_keys`."""
        return self._evaluate_seeds(policy._learner, policy._state, [seed])[0]

    def close(self) -> None:
        if self._player:
            self._player.close()
        self._player, self._made_for = None, ()

    def _evaluate_seeds(self, learner: Learner, state: PolicyState, seeds: Sequence[int]) -> list[Record]:
        names = ["eval_reward", *(f"eval_{key}" for key in self.env.info_keys)]
        means = self._play(learner, state, seeds, Stream.EVALUATE).mean(1).tolist()
        return [dict(zip(names, [row[RETURN], *row[INFO:]], strict=True)) for row in means]

    def _open(self, learner: Learner, n_seeds: int) -> "_HostPlayer | _JaxPlayer":
        wanted = (learner, n_seeds, self.episodes, self.max_steps)
        if self._player is None or wanted != self._made_for:
            self.close()
            kind = _HostPlayer if self.env.on_host else _JaxPlayer
            self._player, self._made_for = kind(self, learner, n_seeds), wanted
        return self._player

    def _play(self, learner: Learner, state: PolicyState, seeds: Sequence[int], stream: Stream) -> np.ndarray:
        """`[seed, episode]` rows as in `Step.episode`. With several seeds, `state` has an axis of them."""
        rows = self._open(learner, len(seeds)).play(jax.device_put(state), seeds, stream)
        if n_cut := int((rows[..., ENDED] == 0).sum()):
            logger.warning(
                "%d evaluation episodes did not end within trainer.eval_max_steps (%d), and count as far as they "
                "got; env.max_episode_steps sets a time limit",
                *(n_cut, self.max_steps),
            )
        return rows


class _HostPlayer:
    """Each seed has as many lanes, and one call acts for all."""

    def __init__(self, settings: Evaluator, learner: Learner, n_seeds: int) -> None:
        most = 1 if settings.env.single_instance else _MAX_HOST_ENVS
        self._settings, self._width = settings, max(1, min(settings.episodes, most // n_seeds))
        self._envs = HostEpisodes(settings.env, learner.spec, n_seeds * self._width)
        self._obs_axes = (n_seeds, self._width) if n_seeds > 1 else (self._width,)
        self._program = backend.current().jit(jax.vmap(learner.act)) if n_seeds > 1 else learner.compiled_act

    def play(self, state: PolicyState, seeds: Sequence[int], stream: Stream) -> np.ndarray:
        settings, width, envs = self._settings, self._width, self._envs
        rows = np.zeros((len(seeds), settings.episodes, INFO + len(settings.env.info_keys)))
        for start in range(0, settings.episodes, width):
            playing = [lane for lane in range(len(seeds) * width) if start + lane % width < settings.episodes]
            identities = [(seeds[lane // width], int(stream)) for lane in playing]
            envs.begin(playing, identities, [start + lane % width for lane in playing])
            self._finish(state, playing, rows[:, start : start + width], notify=not start)
        return rows

    def _finish(self, state: PolicyState, playing: list[int], rows: np.ndarray, notify: bool) -> None:
        settings, episodes = self._settings, self._envs.episodes
        for length in range(1, settings.max_steps + 1):
            if settings._should_stop():
                raise Abandoned
            # Lanes that have ended stay in the batch: one size, so one compilation.
            obs = jax.tree.map(self._stack, *(episode.obs for episode in episodes))
            actions = np.asarray(self._program(state, obs))
            actions = actions.reshape(len(episodes), *actions.shape[len(self._obs_axes) :])
            for lane, outcome in zip(playing.copy(), self._envs.step(playing, actions[playing]), strict=True):
                if outcome.summary:
                    rows[divmod(lane, self._width)] = outcome.summary
                    playing.remove(lane)
            if not playing:
                return
            if length == _LONG_EPISODE and notify and not (settings.env.max_episode_steps or settings.env.atari):
                logger.info(
                    "Still evaluating, at step %d of an episode. If it never ends, set env.max_episode_steps.", length
                )
        for lane in playing:
            rows[divmod(lane, self._width)][[RETURN, LENGTH]] = episodes[lane].total_reward, episodes[lane].length

    def _stack(self, *parts: np.ndarray) -> np.ndarray:
        return np.array(parts).reshape(self._obs_axes + parts[0].shape)

    def close(self) -> None:
        self._envs.close()


class _JaxPlayer:
    """All episodes of all seeds are one program."""

    def __init__(self, settings: Evaluator, learner: Learner, n_seeds: int) -> None:
        self._settings, self._learner, self._envs = settings, learner, JaxEpisodes(settings.env, learner.spec)
        self._program = backend.current().jit(self._play_seeds if n_seeds > 1 else self._play_seed, static_argnums=2)

    def play(self, state: PolicyState, seeds: Sequence[int], stream: Stream) -> np.ndarray:
        rows = self._program(state, np.array(seeds, np.uint32).squeeze(), stream)
        rows = np.asarray(rows, np.float64).reshape(len(seeds), *rows.shape[-2:])
        if (mistake := -int(rows[..., ENDED].min())) > 0:
            raise EnvError(f"{self._settings.env.name} failed in evaluation: {MISTAKES[mistake - 1]}")
        return rows

    def _play_seeds(self, state: PolicyState, seeds: Array, stream: Stream) -> Array:
        return jax.vmap(lambda own, seed: self._play_seed(own, seed, stream))(state, seeds)

    def _play_seed(self, state: PolicyState, seed: Array, stream: Stream) -> Array:
        settings, envs, fold_in = self._settings, self._envs, jax.vmap(jax.random.fold_in)
        numbers = jnp.arange(settings.episodes)
        keys = jax.vmap(lambda number: draw_key(stream_keys(seed, 0), stream, number))(numbers)

        def playing(episodes: Episodes, rows: Array) -> Array:
            return (rows[:, ENDED] == 0) & (episodes.length < settings.max_steps)

        def step(_: Any, carry: tuple[Episodes, Array]) -> tuple[Episodes, Array]:
            (episodes, rows), chosen = carry, playing(*carry)
            actions = self._learner.act(state, episodes.obs)
            after, result = envs.step(fold_in(keys, episodes.length + 1), episodes, actions)
            row = result.episode
            if (mistake := result.extras.get(MISTAKE)) is not None:
                row = jnp.where(mistake[:, None] > 0, -mistake[:, None], row)  # which also ends the episode
            return envs.select(chosen, after, episodes), jnp.where(chosen[:, None], row, rows)

        episodes, rows = jax.lax.while_loop(
            lambda carry: largest_of_seeds(playing(*carry).any()),
            lambda carry: jax.lax.fori_loop(0, backend.current().steps_between_checks, step, carry),
            (envs.begin(fold_in(keys, 0 * numbers)), jnp.zeros((len(keys), INFO + len(settings.env.info_keys)), "f4")),
        )
        so_far = jnp.stack([episodes.total_reward, episodes.length], axis=-1, dtype=rows.dtype)
        return jnp.concatenate([rows[:, :RETURN], so_far, rows[:, INFO:]], axis=-1)

    def close(self) -> None:
        pass
