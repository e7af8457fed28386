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
from border_jax.judging.evaluator import Evaluator
from border_jax.policies.loading import load_policy
from border_jax.policies.players import Player, at_random, by_rule, trained
from border_jax.policies.policy import Policy
from border_jax.spaces import Spec
from border_jax.utils.files import url_scheme

RANDOM, LOGGED = "random", "logged"
Rival = Policy | Callable[..., Any] | Literal["logged"] | None  # None stands for random actions.


def find_rival(name: str, trust_code: bool = False) -> Rival:
    """A run, `random`, `logged`, or `module:function`."""
    if name.lower() in (RANDOM, LOGGED):
        return None if name.lower() == RANDOM else "logged"
    if url_scheme(name) or ":" not in name or Path(name).expanduser().is_dir():
        return load_policy(name, trust_code=trust_code)
    if not callable(rule := import_object(name)) or isinstance(rule, type):
        raise ConfigError(f"{name} should be a function from one observation to an action")
    return rule


def player_in(rival: Rival, env: EnvConfig, spec: Spec) -> tuple[Player, EnvConfig, Spec]:
    """With the env as that player sees it: another run may stack frames, or use other keys."""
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


def compare(policy: Policy, rivals: Sequence[tuple[str, Rival]], episodes: int, seed: int) -> dict[str, Any]:
    """Score a policy and its rivals, on other episodes than those that chose the best policy."""
    env = policy.env_config
    with closing(Evaluator(env, episodes, policy.episode_cutoff)) as evaluator:
        rows = evaluator.play_policy(policy.actor, policy.state, [seed], Stream.TEST)[0]
    returns, against = rows[:, RETURN], []
    for name, rival in rivals:
        with reading(name):
            player, own_env, spec = player_in(rival, env, policy.spec)
        with closing(Evaluator(own_env, episodes, policy.episode_cutoff)) as evaluator:
            against.append(paired(name, returns, evaluator.play(player, spec, [seed], Stream.TEST)[0, :, RETURN]))
    return {
        "mean": float(returns.mean()),
        "std": float(returns.std()),
        "interval": mean_interval(returns).bounds,
        "returns": returns.tolist(),
        "opt_steps": policy.opt_steps,
        "info": dict(zip(env.episode_figures, rows[:, INFO:].mean(0).tolist(), strict=True)),
        "against": against,
    }
