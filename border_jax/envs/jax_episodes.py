"""Episodes of a batch of JAX envs: time limits, frame stacks and resets."""

import math
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from border_jax.config import EnvConfig
from border_jax.core.conditional import largest_of_seeds
from border_jax.core.generator import root_key, standard_key
from border_jax.core.searching import count_at_most
from border_jax.core.types import Array, Key, Observation, PyTree, Step
from border_jax.envs.kinds import open_envs
from border_jax.envs.mistakes import MISTAKE
from border_jax.envs.protocol import ACTIVE_KEY, JaxEnvs, select_envs
from border_jax.errors import ConfigError, EnvError, suggest
from border_jax.spaces import Spec
from border_jax.spaces.extra import ACTIVE

# A reset above either is worth a branch, which on an accelerator costs about as much as these.
_CHEAP_OPERATIONS, _CHEAP_VALUES = 200, 5_000
_FEW = 16  # While at most one env in so many ends, only that share is reset.


class Episodes(NamedTuple):
    env_state: PyTree
    obs: Observation
    length: Array
    total_reward: Array
    memory: Any = None  # This is the actor's.
    totals: Any = None  # These are of the config's `info_totals`, if it has any.


class Remembering(Protocol):
    """What episodes need of the actor that plays them."""

    def reset(self, *axes: int) -> Any:
        """Return its memory at an episode's start."""

    def observe(self, memory: Any, reward: Any) -> Any:
        """Return its memory once the reward is known."""


class JaxEpisodes:
    """Pure functions on the agents' observations and actions. Each takes a key for each env."""

    def __init__(self, config: EnvConfig, spec: Spec, actor: Remembering | None = None) -> None:
        self._config, self._spec, self._actor = config, spec, actor
        self.envs: JaxEnvs = open_envs(config, spec)

    def begin(self, keys: Key) -> Episodes:
        with self._blame("reset"):
            state, obs = self.envs.reset(standard_key(keys))
            state, obs = jax.tree.map(_strongly_typed, state), self._encode(obs)
        if stack := self._spec.observation.stack_shape:
            obs = jax.tree.map(lambda frame: jnp.stack([frame] * stack[0], axis=1), obs)
        memory = jax.tree.map(jnp.asarray, self._actor and self._actor.reset(len(keys)))
        totals = (
            jnp.zeros((len(keys), len(self._config.info_totals)), jnp.float32) if self._config.info_totals else None
        )
        return Episodes(state, obs, jnp.zeros(len(keys), jnp.int32), jnp.zeros(len(keys)), memory, totals)

    def step(self, keys: Key, episodes: Episodes, actions: Array, memory: Any = None) -> tuple[Episodes, Step]:
        """Take those actions. `memory` is what the actor returned with them."""
        with self._blame("step"):
            state, obs, reward, terminated, truncated, info = self.envs.step(
                standard_key(keys), episodes.env_state, self._spec.action.to_env(actions, jnp)
            )
            reward = jnp.asarray(reward, jnp.float32).reshape(len(keys))
            terminated, truncated = (jnp.asarray(flag, bool).reshape(len(keys)) for flag in (terminated, truncated))
            state, raw, obs = jax.tree.map_with_path(_like_before, state, episodes.env_state), obs, self._encode(obs)
        if self._spec.observation.stack_shape:
            obs = jax.tree.map(lambda old, new: jnp.concatenate([old[:, 1:], new[:, None]], axis=1), episodes.obs, obs)
        memory = self._actor and self._actor.observe(memory, reward)
        totals = episodes.totals
        if totals is not None:
            totals += jnp.stack(
                _figures(info, self._config.info_totals, "constraints or env.info_totals"), -1, dtype=jnp.float32
            )
        after = Episodes(state, obs, episodes.length + 1, episodes.total_reward + reward, memory, totals)
        ended = terminated | truncated
        if limit := self._config.max_episode_steps or self.envs.max_episode_steps:
            ended |= after.length >= limit
        extras = {
            name: _entry(info, extra.info, f"the extra {name}").astype(extra.dtype).reshape(len(keys), *extra.shape)
            for name, extra in self._spec.info_extras.items()
        }
        extras |= jax.vmap(self._mistakes)(episodes.obs, raw)
        if self._spec.may_idle:
            active = _entry(info, ACTIVE_KEY, "may_idle").astype(bool).reshape(len(keys))
            after, ended = _unless_idle(active, after, episodes), ended & active
            extras |= {ACTIVE: active} | ({MISTAKE: extras[MISTAKE] * active} if MISTAKE in extras else {})
        figures = [*_figures(info, self._config.info_keys, "env.info_keys"), *(() if totals is None else totals.T)]
        summary = jnp.stack([ended, after.total_reward, after.length, *figures], axis=-1, dtype=jnp.float32)
        fields = (episodes.obs, actions, reward, obs, terminated, episodes.length == 0)
        return after, Step(*fields, jnp.where(ended[:, None], summary, 0), extras=extras)

    def _mistakes(self, acted_on: Observation, raw: Any) -> dict[str, Array]:
        """Nothing, if the types rule them out."""
        observation, found = self._spec.observation, {}
        if (lost := observation.lost_in_encoding(raw, jnp)) is not False:
            found[MISTAKE] = jnp.where(lost, 1, 0)
        if observation.mask:
            playable = self._spec.discrete.has_legal(observation.without_mask(acted_on)[1])
            found[MISTAKE] = jnp.where(playable, found.get(MISTAKE, 0), 2)
        return found

    def select(self, chosen: Array, episodes: Episodes, others: Episodes) -> Episodes:
        state = self.envs.select(chosen, episodes.env_state, others.env_state)
        return Episodes(state, *select_envs(chosen, episodes[1:], others[1:]))

    def restart(self, keys: Key, episodes: Episodes, ended: Array) -> Episodes:
        """New episodes in the envs that ended. Each is the same whichever others end with it."""
        few = len(keys) // _FEW

        def all_envs() -> Episodes:
            return self.select(ended, self.begin(keys), episodes)

        def few_envs() -> Episodes:
            count = jnp.cumsum(ended)
            env_indices = count_at_most(count, jnp.arange(few))
            fresh, place = self.begin(keys[jnp.minimum(env_indices, len(keys) - 1)]), jnp.maximum(count - 1, 0)
            spread = Episodes(self.envs.take(fresh.env_state, place), *jax.tree.map(lambda x: x[place], fresh[1:]))
            return self.select(ended, spread, episodes)

        if not self._reset_is_costly:
            return all_envs()
        # Of thousands of envs some end on nearly every step, so skipping only when none did would save nothing.
        n_ended = largest_of_seeds(ended.sum())
        branches = [lambda: episodes, *([few_envs] if few else []), all_envs]
        return jax.lax.switch(jnp.minimum(n_ended, 1) + (n_ended > few), branches)

    @cached_property
    def _reset_is_costly(self) -> bool:
        keys = jax.eval_shape(lambda: root_key(0)[None])
        operations, values = _work(jax.make_jaxpr(self.begin)(keys).jaxpr)
        return operations > _CHEAP_OPERATIONS or values > _CHEAP_VALUES

    def _encode(self, obs: Any) -> Observation:
        observation = self._spec.observation
        encoded = jax.vmap(lambda one: observation.encode(one, jnp))(obs)
        for part, example in zip(jax.tree.leaves(encoded), jax.tree.leaves(observation.zeros()), strict=True):
            if part.shape[1:] != (wanted := example.shape[len(observation.stack_shape) :]):
                raise ValueError(f"the observation has shape {part.shape[1:]}, but its space has {wanted}")
        return encoded

    @contextmanager
    def _blame(self, method: str) -> Iterator[None]:
        """A JAX env's Python runs only while it is traced, so that is when it fails."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise EnvError(f"{self._config.name} failed in {method}:\n{traceback.format_exc().rstrip()}") from error


def _unless_idle(active: Array, after: Episodes, before: Episodes) -> Episodes:
    """An env that sat the step out keeps its episode as it was. Before its first step, it takes the new observation."""
    obs = select_envs(active | (before.length == 0), after.obs, before.obs)
    return Episodes(after.env_state, obs, *select_envs(active, after[2:], before[2:]))


def _figures(info: Mapping[str, Any], keys: tuple[str, ...], asker: str) -> list[Array]:
    return [(value := _entry(info, key, asker)).reshape(len(value)) for key in keys]


def _entry(info: Mapping[str, Any], key: Any, asker: str) -> Array:
    if key not in info:
        raise ConfigError(f"the env's info has no {key!r}; {suggest(key, info)}", asker)
    return jnp.asarray(info[key])


def _work(jaxpr: Any) -> tuple[float, float]:
    """Operations, and values computed. A branch, a loop or a call to the host counts as endless."""
    operations = values = 0.0
    for equation in jaxpr.eqns:
        if equation.effects or equation.primitive.name in ("while", "cond", "scan", "pure_callback"):
            return math.inf, math.inf
        own = (1, sum(variable.aval.size for variable in equation.outvars))
        for inner in [_work(nested) for nested in jaxprs_in_params(equation.params)] or [own]:
            operations, values = operations + inner[0], values + inner[1]
    return operations, values


def _like_before(path: Any, new: Any, old: Array) -> Array:
    """A loop's state keeps its types, but a cast from floats to integers would silently change the dynamics."""
    new = jnp.asarray(new)
    if new.shape != old.shape or (jnp.issubdtype(new.dtype, jnp.floating) and jnp.issubdtype(old.dtype, jnp.integer)):
        raise TypeError(
            f"state{jax.tree_util.keystr(path)} is {old.dtype}{list(old.shape[1:])} after reset, "
            f"but {new.dtype}{list(new.shape[1:])} after step; make them the same"
        )
    return jnp.asarray(new, old.dtype)


def _strongly_typed(leaf: Any) -> Array:
    """A Python number in the state would compile the loop a second time once it came back as an array."""
    return jnp.asarray(leaf, jnp.asarray(leaf).dtype)
