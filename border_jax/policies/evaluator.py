"""Scoring policies on fixed episodes."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.config import EnvConfig, TrainerConfig
from border_jax.core.keys import Stream, episode_seed
from border_jax.core.masking import largest_of_seeds
from border_jax.core.types import ENDED, INFO, LENGTH, RETURN, Array
from border_jax.envs.hosted import episode_keys
from border_jax.envs.jax_episodes import Episodes, JaxEpisodes
from border_jax.envs.kinds import probe
from border_jax.envs.mistakes import MISTAKE, MISTAKES
from border_jax.errors import EnvError
from border_jax.policies.players import Player, by_rule, trained
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Rollout
from border_jax.record import Record
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)


class Evaluator:
    """Plays the same episodes each time, as a batch, and reports their mean undiscounted return.

    Any object with such an `evaluate` can take its place. An episode is cut off after `max_steps`.
    """

    def __init__(self, env: EnvConfig, episodes: int = 10, max_steps: int = TrainerConfig.eval_max_steps) -> None:
        self.env, self.episodes, self.max_steps = env, episodes, max_steps
        self.should_stop: Callable[[], object] = bool
        self.latest_cost: tuple[float, float] | None = None  # steps and seconds for each episode
        self._kept: dict[str, tuple[Any, Any]] = {}  # a rollout and a compiled program, each with what it was made for

    def evaluate(self, policy: Policy | Callable[..., Any], seed: int) -> Record:
        """A record with `eval_reward`, and `eval_<key>` for each of the env's `info_keys`.

        `policy` may be any function from one raw observation to an action.
        """
        if isinstance(policy, Policy):
            return self.records(self.play_policy(policy.learner, policy.state, [seed], Stream.EVALUATE))[0]
        spec = self._kept["rollout"][0][0] if "rollout" in self._kept else probe(self.env).spec
        return self.records(self.play(by_rule(policy, spec), spec, [seed], Stream.EVALUATE))[0]

    def close(self) -> None:
        if kept := self._kept.pop("rollout", None):
            kept[1].close()

    def records(self, rows: np.ndarray) -> list[Record]:
        names = ["eval_reward", *(f"eval_{key}" for key in self.env.info_keys)]
        return [dict(zip(names, [row[RETURN], *row[INFO:]], strict=True)) for row in rows.mean(1).tolist()]

    def open(self, spec: Spec, n_seeds: int) -> Rollout:
        """Makes the envs, unless it has them."""
        wanted = (spec, self.episodes, self.max_steps, n_seeds)
        if self._kept.get("rollout", [None])[0] != wanted:
            self.close()
            self._kept["rollout"] = wanted, Rollout(self.env, *wanted)
        return self._kept["rollout"][1]

    def play(self, player: Player, spec: Spec, seeds: Sequence[int], stream: Stream, watch: Any = None) -> np.ndarray:
        """`[seed, episode]` rows as in `Step.episode`."""
        rollout, began = self.open(spec, len(seeds)), time.monotonic()
        return self._noted(rollout.play(player, seeds, stream, watch, self.should_stop), time.monotonic() - began)

    def play_policy(self, learner: Learner, state: PolicyState, seeds: Sequence[int], stream: Stream) -> np.ndarray:
        """As `play`. With several seeds, `state` has an axis of them. In a JAX env, all episodes are one program."""
        if self.env.on_host:
            return self.play(trained(learner, jax.device_put(state), len(seeds)), learner.spec, seeds, stream)
        if self._kept.get("program", [None])[0] != (wanted := (learner, self.max_steps, len(seeds) > 1)):
            program = _episodes_program(JaxEpisodes(self.env, learner.spec), learner, self)
            self._kept["program"] = wanted, backend.current().jit(jax.vmap(program) if seeds[1:] else program)
        starts = np.array([[episode_seed((s, int(stream)), n) for n in range(self.episodes)] for s in seeds], np.uint32)
        rows = self._kept["program"][1](state, starts if seeds[1:] else starts[0])
        rows = np.asarray(rows, np.float64).reshape(*starts.shape, -1)
        if (mistake := -int(rows[..., ENDED].min())) > 0:
            raise EnvError(f"{self.env.name} failed in evaluation: {MISTAKES[mistake - 1]}")
        return self._noted(rows, 0.0)

    def _noted(self, rows: np.ndarray, seconds: float) -> np.ndarray:
        self.latest_cost = float(rows[..., LENGTH].mean()), seconds / self.episodes
        if n_cut := int((rows[..., ENDED] == 0).sum()):
            logger.warning(
                "%d evaluation episodes did not end within trainer.eval_max_steps (%d), and count as far as they "
                "got; env.max_episode_steps sets a time limit",
                *(n_cut, self.max_steps),
            )
        return rows


def _episodes_program(envs: JaxEpisodes, learner: Learner, settings: Evaluator) -> Callable[..., Array]:
    def playing(episodes: Episodes, rows: Array) -> Array:
        return (rows[:, ENDED] == 0) & (episodes.length < settings.max_steps)

    def program(state: PolicyState, seeds: Array) -> Array:
        def step(_: Any, carry: tuple[Episodes, Array]) -> tuple[Episodes, Array]:
            (episodes, rows), chosen = carry, playing(*carry)
            actions, memory = learner.step(state, episodes.memory, episodes.obs)
            after, result = envs.step(
                episode_keys(seeds, episodes.length + 1), episodes._replace(memory=memory), actions
            )
            row = result.episode
            if (mistake := result.extras.get(MISTAKE)) is not None:
                row = jnp.where(mistake[:, None] > 0, -mistake[:, None], row)  # which also ends the episode
            return envs.select(chosen, after, episodes), jnp.where(chosen[:, None], row, rows)

        no_rows = jnp.zeros((len(seeds), INFO + len(settings.env.info_keys)), jnp.float32)
        episodes, rows = jax.lax.while_loop(
            lambda carry: largest_of_seeds(playing(*carry).any()),
            lambda carry: jax.lax.fori_loop(0, backend.current().steps_between_checks, step, carry),
            (envs.begin(episode_keys(seeds, jnp.zeros(len(seeds), jnp.int32))), no_rows),
        )
        so_far = jnp.stack([episodes.total_reward, episodes.length], axis=-1, dtype=rows.dtype)
        return jnp.concatenate([rows[:, :RETURN], so_far, rows[:, INFO:]], axis=-1)

    return program
