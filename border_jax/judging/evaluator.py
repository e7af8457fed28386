"""Scoring policies on fixed episodes."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.config import EnvConfig
from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.core.conditional import largest_of_seeds
from border_jax.core.keys import Stream, episode_seed
from border_jax.core.types import ENDED, INFO, LENGTH, RETURN, Array
from border_jax.envs.hosted import episode_keys
from border_jax.envs.jax_episodes import Episodes, JaxEpisodes
from border_jax.envs.kinds import probe
from border_jax.envs.mistakes import MISTAKE, MISTAKES
from border_jax.envs.step_count import StepCount
from border_jax.errors import EnvError
from border_jax.judging.waves import Lockstep, Waves
from border_jax.learner.actor import Actor
from border_jax.learner.state import PolicyState
from border_jax.policies.players import Player, by_rule, trained
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Rollout, episodes_at_a_time
from border_jax.record import Record
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)


class Evaluator:
    """Plays the same episodes each time, as a batch, and reports their mean undiscounted return.

    Any object with such an `evaluate` can take its place.

    Args:
        env: The env to play in.
        episodes: How many episodes to play.
        max_steps: The steps after which an episode is cut off.
    """

    def __init__(self, env: EnvConfig, episodes: int = 10, max_steps: int = LONGEST_EPISODE) -> None:
        self.env, self.episodes, self.max_steps = env, episodes, max_steps
        self.should_stop: Callable[[], object] = bool
        self.steps = StepCount()  # Of all its envs so far.
        # It keeps a rollout and a compiled program, each with what it was made for.
        self._kept: dict[str, tuple[Any, Any]] = {}

    def evaluate(self, policy: Policy | Callable[..., Any], seed: int) -> Record:
        """Play a policy, and return its score.

        Args:
            policy: A trained policy, or any function from one raw observation to an action.
            seed: Chooses the episodes. The same seed gives the same ones.

        Returns:
            A record with `eval_reward`, and `eval_<key>` for each of the env's `info_keys`.

        Raises:
            EnvError: If the env raises.
            PolicyError: If a function raises, or gives an action that the env does not take.
        """
        if isinstance(policy, Policy):
            return self.records(self.play_policy(policy.actor, policy.state, [seed], Stream.EVALUATE))[0]
        spec = self._kept["rollout"][0][0] if "rollout" in self._kept else probe(self.env).spec
        return self.records(self.play(by_rule(policy, spec), spec, [seed], Stream.EVALUATE))[0]

    def with_episodes(self, episodes: int) -> "Evaluator":
        """Return an evaluator of so many episodes in the same env, whose steps are counted with this one's."""
        other = Evaluator(self.env, episodes, self.max_steps)
        other.should_stop, other.steps = self.should_stop, self.steps
        return other

    def close(self) -> None:
        """Close its envs. The next evaluation makes new ones."""
        if kept := self._kept.pop("rollout", None):
            kept[1].close()

    def records(self, rows: np.ndarray) -> list[Record]:
        """Return each seed's record, from the rows that `play` gave."""
        names = ["eval_reward", *(f"eval_{key}" for key in self.env.episode_figures)]
        return [dict(zip(names, [row[RETURN], *row[INFO:]], strict=True)) for row in rows.mean(1).tolist()]

    def envs_to_play(self, n_episodes: int, n_seeds: int) -> int:
        """How many envs' episodes it costs to play so many for each seed. Those of a vector env all move together."""
        if not self.env.lockstep:
            return n_episodes * n_seeds
        width, size = episodes_at_a_time(self.env, self.episodes, n_seeds), self.env.fixed_size or 1
        return math.ceil(n_episodes / width) * math.ceil(n_seeds * width / size) * size

    def open(self, spec: Spec, n_seeds: int) -> Rollout:
        """Makes the envs, unless it has them."""
        wanted = (spec, self.episodes, n_seeds)
        if self._kept.get("rollout", [None])[0] != wanted:
            self.close()
            self._kept["rollout"] = wanted, Rollout(self.env, *wanted, self.steps)
        return self._kept["rollout"][1]

    def play(
        self,
        player: Player,
        spec: Spec,
        seeds: Sequence[int],
        stream: Stream,
        watch: Any = None,
        most_steps: float = math.inf,
    ) -> np.ndarray:
        """Play as many episodes as fit into `most_steps`, and return `[seed, episode]` rows as in `Step.episode`."""
        rollout = self.open(spec, len(seeds))
        batch = rollout.envs.envs

        def play(episodes: range, max_steps: int) -> np.ndarray:
            return rollout.play(player, seeds, stream, episodes, max_steps, watch, self.should_stop)

        waves = Waves(play, self.steps, self.max_steps, batch.max_episode_steps, envs_per_episode=len(seeds))
        if self.env.lockstep:
            waves = replace(waves, lockstep=Lockstep(self.envs_to_play(1, len(seeds)), rollout.width))
        return self._noted(waves.play_within(self.episodes, most_steps))

    def play_policy(
        self, actor: Actor, state: PolicyState, seeds: Sequence[int], stream: Stream, most_steps: float = math.inf
    ) -> np.ndarray:
        """Play a trained policy, as `play` does.

        With several seeds, `state` has an axis of them. In a JAX env, all episodes are one program.
        """
        if self.env.on_host:
            player = trained(actor, jax.device_put(state), len(seeds))
            return self.play(player, actor.spec, seeds, stream, most_steps=most_steps)
        if self._kept.get("program", [None])[0] != (wanted := (actor, len(seeds) > 1)):
            envs = JaxEpisodes(self.env, actor.spec, actor)
            program = _episodes_program(envs, actor, len(self.env.episode_figures))
            program = backend.current().precise_jit(jax.vmap(program, (0, 0, None)) if seeds[1:] else program)
            self._kept["program"] = wanted, (program, self.env.max_episode_steps or envs.envs.max_episode_steps)
        program, time_limit = self._kept["program"][1]
        starts = np.array([[episode_seed((s, int(stream)), n) for n in range(self.episodes)] for s in seeds], np.uint32)

        def play(episodes: range, max_steps: int) -> np.ndarray:
            limits = np.isin(range(self.episodes), episodes) * np.int32(max_steps)
            rows = np.asarray(program(state, starts if seeds[1:] else starts[0], limits), np.float64)
            rows = rows.reshape(*starts.shape, -1)[:, episodes]
            self.steps.add(int(rows[..., LENGTH].sum()))
            if (mistake := -int(rows[..., ENDED].min())) > 0:
                raise EnvError(f"{self.env.name} failed in evaluation: {MISTAKES[mistake - 1]}")
            return rows

        waves = Waves(play, self.steps, self.max_steps, time_limit, envs_per_episode=len(seeds))
        return self._noted(waves.play_within(self.episodes, most_steps))

    def _noted(self, rows: np.ndarray) -> np.ndarray:
        if (cut := rows[..., ENDED] == 0).any() and rows[cut, LENGTH].max() == self.max_steps:
            logger.warning(
                "%d evaluation episodes did not end within trainer.eval_max_steps (%d), and count as far as they "
                "got; env.max_episode_steps sets a time limit",
                *(cut.sum(), self.max_steps),
            )
        return rows


def _episodes_program(envs: JaxEpisodes, actor: Actor, n_figures: int) -> Callable[..., Array]:
    def program(state: PolicyState, seeds: Array, max_steps: Array) -> Array:
        def playing(n_steps: Array, episodes: Episodes, rows: Array) -> Array:
            return (rows[:, ENDED] == 0) & (n_steps < max_steps)

        def step(_: Any, carry: tuple[Array, Episodes, Array]) -> tuple[Array, Episodes, Array]:
            (n_steps, episodes, rows), chosen = carry, playing(*carry)
            keys = episode_keys(seeds, jnp.full(len(seeds), n_steps + 1))
            after, result = envs.step(keys, episodes, *actor.act(state, episodes.memory, episodes.obs))
            row = result.episode
            if (mistake := result.extras.get(MISTAKE)) is not None:
                row = jnp.where(mistake[:, None] > 0, -mistake[:, None], row)  # That also ends the episode.
            return n_steps + 1, envs.select(chosen, after, episodes), jnp.where(chosen[:, None], row, rows)

        no_rows = jnp.zeros((len(seeds), INFO + n_figures), jnp.float32)
        _, episodes, rows = jax.lax.while_loop(
            lambda carry: largest_of_seeds(playing(*carry).any()),
            lambda carry: jax.lax.fori_loop(0, backend.current().steps_between_checks, step, carry),
            (jnp.int32(0), envs.begin(episode_keys(seeds, jnp.zeros(len(seeds), jnp.int32))), no_rows),
        )
        so_far = jnp.stack([episodes.total_reward, episodes.length], axis=-1, dtype=rows.dtype)
        rows = jnp.concatenate([rows[:, :RETURN], so_far, rows[:, INFO:]], axis=-1)
        return rows if episodes.totals is None else rows.at[:, -episodes.totals.shape[1] :].set(episodes.totals)

    return program
