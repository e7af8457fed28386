"""A policy beside others, on the same episodes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np

from border_jax.analysis.statistics import mean_interval
from border_jax.config import EnvConfig
from border_jax.config.base import reading
from border_jax.config.target import import_object
from border_jax.core.keys import Stream
from border_jax.core.types import INFO, RETURN
from border_jax.envs.kinds import probe
from border_jax.errors import ConfigError
from border_jax.judging.constant import search_in_env
from border_jax.judging.costs import figures_of, totals_in, with_prices
from border_jax.judging.evaluator import Evaluator
from border_jax.judging.names import Names
from border_jax.judging.simple_rules import Constant, SimpleRule, usual_action
from border_jax.policies.loading import load_policy
from border_jax.policies.players import Player, at_random, by_rule, trained
from border_jax.policies.policy import Policy
from border_jax.spaces import Spec
from border_jax.utils.files import url_scheme

RANDOM, CONSTANT, LOGGED = "random", "constant", "logged"
Rival = Policy | SimpleRule | Callable[..., Any] | Literal["constant", "logged"] | None  # None acts at random.
Rivals = Sequence[tuple[str, Rival]]
_EPISODES_FOR_THE_USUAL_ACTION = 2


def find_rival(name: str, trust_code: bool = False) -> Rival:
    """A run, `random`, `constant`, `logged`, or `module:function`."""
    built_in: dict[str, Rival] = {RANDOM: None, CONSTANT: "constant", LOGGED: "logged"}
    if name.lower() in built_in:
        return built_in[name.lower()]
    if url_scheme(name) or ":" not in name or Path(name).expanduser().is_dir():
        return load_policy(name, trust_code=trust_code)
    if not callable(rule := import_object(name)) or isinstance(rule, type):
        raise ConfigError(f"{name} should be a function from one observation to an action")
    return rule


def player_in(rival: Rival, env: EnvConfig, spec: Spec) -> tuple[Player, EnvConfig, Spec]:
    """With the env as that player sees it: another run may stack frames, or use other keys."""
    if rival == CONSTANT:
        rival = search_in_env(Evaluator(env), spec, seed=0, usual=None)
    if isinstance(rival, SimpleRule):
        return rival.player, env, spec
    if isinstance(rival, str):
        raise ConfigError("stands for a log's own actions, so it needs --dataset")
    if not isinstance(rival, Policy):
        return at_random(spec) if rival is None else by_rule(rival, spec), env, spec
    if rival.spec.observation != spec.observation:
        seen, keys = rival.spec.observation, [field.path[0] for field in rival.spec.observation.fields if field.path]
        keys = list(dict.fromkeys(keys)) if keys and all(isinstance(key, str) for key in keys) else []
        env = env.replace(frame_stack=seen.frame_stack, obs_keys=keys or None)
        spec = probe(env).spec
    if not rival.spec.fits(spec) or bool(rival.spec.observation.mask) != bool(spec.observation.mask):
        raise ConfigError(f"has {rival.spec}, but the env has {spec}")
    return trained(rival.actor, rival.state), env, rival.spec


def paired(name: str, ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    lead = mean_interval(ours - theirs)
    return {"name": name, "mean": float(theirs.mean()), "difference": float(lead.center), "interval": lead.bounds}


def with_constant_found(policy: Policy, rivals: Rivals, seed: int) -> Rivals:
    """Return the rivals, with the best fixed action in the policy's env in the place of `constant`."""
    if not any(rival == CONSTANT for _, rival in rivals):
        return rivals
    space, actions = policy.spec.action, list[Any]()
    with closing(Evaluator(policy.env_config, _EPISODES_FOR_THE_USUAL_ACTION, policy.episode_cutoff)) as evaluator:
        player = trained(policy.actor, policy.state)
        evaluator.play(player, policy.spec, [seed], Stream.VERDICT, lambda step: actions.append(step.action))
    found = search_in_env(evaluator, policy.spec, seed, usual_action(space, space.from_env(space.stacked(actions))))
    return [(name, found if rival == CONSTANT else rival) for name, rival in rivals]


def compare(policy: Policy, rivals: Rivals, episodes: int, seed: int) -> dict[str, Any]:
    """Score a policy and its rivals, on other episodes than those that chose the best policy."""
    env = policy.env_config
    with closing(Evaluator(env, episodes, policy.episode_cutoff)) as evaluator:
        rows = evaluator.play_policy(policy.actor, policy.state, [seed], Stream.TEST)[0]
    returns, against, limits = rows[:, RETURN], [], policy.spec.limits
    spent = {"constraints": with_prices(figures_of(totals_in(rows, env, limits), limits), policy)} if limits else {}
    for name, rival in with_constant_found(policy, rivals, seed):
        with reading(name):
            player, own_env, spec = player_in(rival, env, policy.spec)
        with closing(Evaluator(own_env, episodes, policy.episode_cutoff)) as evaluator:
            theirs = evaluator.play(player, spec, [seed], Stream.TEST)[0]
        against.append(paired(name, returns, theirs[:, RETURN]))
        if limits:
            against[-1]["constraints"] = figures_of(totals_in(theirs, env, limits), limits)
        if isinstance(rival, Constant):
            against[-1]["action"] = Names(spec, env.names).describe(rival.action)
    return {
        "mean": float(returns.mean()),
        "std": float(returns.std()),
        "interval": mean_interval(returns).bounds,
        "returns": returns.tolist(),
        "opt_steps": policy.opt_steps,
        "info": dict(zip(env.episode_figures, rows[:, INFO:].mean(0).tolist(), strict=True)),
        "against": against,
        **spent,
    }
