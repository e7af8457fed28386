"""Who acts in a rollout: a trained policy, a user's rule, or random actions."""

import copy
import inspect
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np

from border_jax.envs.host_episodes import Episode, HostEpisodes
from border_jax.errors import PolicyError
from border_jax.learner.actor import Actor
from border_jax.learner.state import PolicyState
from border_jax.learner.team_memory import TeamMemory
from border_jax.spaces import ActionSpec, Masked, Spec
from border_jax.spaces.table import same_label
from border_jax.spaces.team import AGENT

_ROUNDING = 1e-6

Act = Callable[[list[int]], list[Any]]  # It gives the env's actions for those env indices.
Player = Callable[[HostEpisodes], Act]  # It is called when a batch of episodes has begun.


def copied(raw: Any) -> Any:
    """Envs change their arrays in place, and so may a rule."""
    return jax.tree.map(lambda part: copy.copy(part) if isinstance(part, np.ndarray) else part, raw)


def mask_of(spec: Spec, episode: Episode) -> Any:
    return spec.observation.without_mask(episode.obs)[1]


def trained(actor: Actor, state: PolicyState, n_seeds: int = 1) -> Player:
    """Return the player of a policy. With several seeds, `state` has an axis of them, and one call acts for all."""
    program, spec = actor.compiled_act_of_seeds if n_seeds > 1 else actor.compiled_act, actor.spec

    def begin(envs: HostEpisodes) -> Act:
        axes = (n_seeds, len(envs.episodes) // n_seeds)[n_seeds == 1 :]
        memory, after_acting, blank = actor.reset(*axes), None, spec.observation.zeros()
        of_agents = TeamMemory(actor, len(envs.episodes)) if spec.several and actor.memory_size else None

        def act(env_indices: list[int]) -> list[Any]:
            nonlocal memory, after_acting
            if of_agents:
                for index in env_indices:
                    memory[np.unravel_index(index, axes)] = of_agents.recall(index, envs.episodes[index].raw)
            elif after_acting is not None:
                rewards = np.reshape([episode.last_reward for episode in envs.episodes], axes)
                took_part = np.reshape([episode.was_active for episode in envs.episodes], (*axes, 1))
                memory = np.where(took_part, actor.observe(np.asarray(after_acting), rewards), memory)
            # Envs that have ended stay in the batch, so that one size is compiled.
            seen = (blank if episode.obs is None else episode.obs for episode in envs.episodes)
            obs = jax.tree.map(lambda *x: np.reshape(x, axes + x[0].shape), *seen)
            actions, after_acting = program(state, memory, obs)
            for index in env_indices if of_agents else ():
                of_agents.keep(index, envs.episodes[index].raw, np.asarray(after_acting)[np.unravel_index(index, axes)])  # type: ignore[union-attr]
            actions = np.asarray(actions).reshape(-1, *actions.shape[len(axes) :])
            return [spec.action.to_env(actions[index]) for index in env_indices]

        return act

    return begin


def at_random(spec: Spec) -> Player:
    """Return a player that draws uniformly among the legal actions. Its draws follow from the episode."""

    def begin(envs: HostEpisodes) -> Act:
        rngs = [np.random.default_rng([*episode.identity, episode.number, 1]) for episode in envs.episodes]
        return lambda env_indices: [
            spec.action.to_env(
                spec.action.legal_from_uniform(
                    rngs[index].random(spec.action.zeros().shape), mask_of(spec, envs.episodes[index])
                )
            )
            for index in env_indices
        ]

    return begin


def with_noise(player: Player, spec: Spec, noise: float, rng: np.random.Generator) -> Player:
    def begin(envs: HostEpisodes) -> Act:
        act = player(envs)
        return lambda env_indices: [
            spec.action.perturb(action, noise, rng, mask_of(spec, envs.episodes[index]))
            for index, action in zip(env_indices, act(env_indices), strict=True)
        ]

    return begin if noise else player


def by_rule(rule: Callable[..., Any], spec: Spec) -> Player:
    def ask(episode: Episode) -> Any:
        raw = episode.raw.observation if isinstance(episode.raw, Masked) else episode.raw
        where = f"at step {episode.length + 1} of episode {episode.number}"
        asked = rule
        if spec.team:
            seat, raw = (raw[AGENT], raw.own) if spec.several else (0, raw)
            asked = for_agent(rule, spec.team.agents[seat])
        return ask_rule(asked, copied(raw), mask_of(spec, episode), spec.action, where)

    return lambda envs: lambda env_indices: [ask(envs.episodes[index]) for index in env_indices]


def for_agent(rule: Callable[..., Any], agent: Any) -> Callable[..., Any]:
    """Return a rule for one of several agents. It gets `agent=` and `action_mask=` only if it takes those."""
    parameters = inspect.signature(rule).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in parameters.values())

    @wraps(rule)
    def own_rule(observation: Any, **given: Any) -> Any:
        given["agent"] = agent
        return rule(observation, **{key: value for key, value in given.items() if takes_any or key in parameters})

    return own_rule


def ask_rule(rule: Callable[..., Any], raw: Any, mask: Any, space: ActionSpec, where: str) -> Any:
    """A function of one raw observation, which also gets `action_mask=` if there are masks."""
    name = getattr(rule, "__name__", repr(rule))
    try:
        given = rule(raw, **({} if mask is None else {"action_mask": mask}))
    except (Exception, SystemExit) as error:
        raise PolicyError(f"the rule {name} failed {where}:\n{traceback.format_exc().rstrip()}") from error
    try:
        action = in_space(given, space)
    except (TypeError, ValueError, LookupError):
        raise PolicyError(f"the rule {name} gave {given!r} {where}, which is not in the action space {space}") from None
    if mask is not None and not space.allows(mask, space.from_env(space.stacked([action]))[0]):
        raise PolicyError(f"the rule {name} gave {given!r} {where}, which its action_mask forbids")
    return action


def in_space(action: Any, space: ActionSpec) -> Any:
    """Return an env's action in the space's own types and shapes. Raise if it is not in the space."""
    return space.from_named({key: _part_in_space(own, space.parts[key]) for key, own in space.named(action).items()})


def _part_in_space(action: Any, space: ActionSpec) -> Any:
    if names := getattr(space, "names", ()):
        return names[list(map(same_label, names)).index(same_label(action))]
    example = space.to_env(space.zeros())
    example = example if isinstance(example, np.generic) else np.asarray(example)
    given = np.asarray(action, np.float64).reshape(example.shape)
    if not np.isfinite(given).all() or (example.dtype.kind != "f" and (given // 1 != given).any()):
        raise ValueError
    seen = space.from_env(given[None])
    if np.abs(space.nearest(seen) - seen).max() > _ROUNDING:
        raise ValueError
    return given.astype(example.dtype) if isinstance(example, np.ndarray) else example.dtype.type(given)
