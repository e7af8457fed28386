"""From the arguments of `Live` to the spaces and the config of its run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.migrations import stored_spec
from border_jax.config.base import within
from border_jax.config.experiment import AutoAgent, PushedExperimentConfig
from border_jax.config.overrides import apply_overrides
from border_jax.datasets import live_log
from border_jax.errors import ConfigError
from border_jax.spaces import ActionSpec, Field, ObservationSpec, Spec
from border_jax.training.planning.hints import with_likeliest_key
from border_jax.training.run_folder.folder import RunFolder
from border_jax.utils.dotted import dotted_keys
from border_jax.utils.files import refuse_url

_NEEDS_AN_ENV = ("env", "eval_env", "actors", "devices")
_BUDGETS = ("trainer.max_opts", "trainer.max_env_steps", "trainer.max_total_env_steps")
_KEPT_FROM_A_PARENT = ("iqn", "td3", "tqc", "flashsac")  # The default agents could not take these agents' weights.
_MOST_UPDATES = 4_000_000_000  # The counters have 32 bits.


def settle(
    folder: Path, observation_space: Any, action_space: Any, init_from: Any, overrides: Mapping[str, Any] | None
) -> tuple[PushedExperimentConfig, Spec]:
    """Return the run's config and its spaces, or refuse them. Nothing is written."""
    stored, is_new = RunFolder(folder).stored(), not live_log.is_live(folder)
    if stored and is_new:
        raise ConfigError(f"{folder} holds a run that is not live. Name a new folder, and start from it with init_from")
    data = apply_overrides({}, overrides or {})
    if init_from is not None:
        data = apply_overrides({"init_from": {"run": os.fspath(init_from), "checkpoint": "best"}}, data)
    elif stored and stored["config"]["init_from"]:
        data = {"init_from": stored["config"]["init_from"]} | data
    config = _config(data, folder)
    parent = None
    if config.init_from and not stored:
        if folder.resolve().is_relative_to(Path(config.init_from.run).expanduser().resolve()):
            raise ConfigError(f"{folder} lies in the run that it starts from, which is never changed; name another")
        with within("init_from"):
            parent = read_run(config.init_from.run, config.init_from.checkpoint, lambda found: found.info, "policy")
        if "constraints" not in dotted_keys(data):
            config = config.with_defaults(constraints=parent["config"].get("constraints"))
        if isinstance(config.agent, AutoAgent) and (name := parent["config"]["agent"]["name"]) in _KEPT_FROM_A_PARENT:
            config = config.with_defaults(agent=config.agent.named(name))
    if is_new:
        known = stored_spec(parent) if parent else None
    else:
        with live_log.opened(folder) as log:
            known = live_log.spec_of(log)
    return config, _spec(known, observation_space, action_space, "the run of init_from" if is_new else str(folder))


def refuse_several_agents(spec: Spec) -> None:
    """A decision has no agent's name, which such a policy needs."""
    if spec.several:
        raise ConfigError("this policy has learned for several agents, so it cannot decide live; export it to ONNX")


def checked_folder(folder: str | os.PathLike[str]) -> Path:
    """Return the absolute path, since the learner's process must find it wherever the user's goes."""
    refuse_url(folder)
    return Path(folder).expanduser().absolute()


def _config(data: dict[str, Any], folder: Path) -> PushedExperimentConfig:
    for key in dotted_keys(data) & {*_NEEDS_AN_ENV, *_BUDGETS, "trainer.model_dir"}:
        raise ConfigError("does not apply to a live run, which has no env and no budget, and one device", key)
    try:
        config = PushedExperimentConfig.from_dict(data)
    except ConfigError as error:
        raise with_likeliest_key(error) from error.__cause__
    if config.seeds[1:]:
        raise ConfigError("should be one number in a live run", "seed")
    if config.offline:
        raise ConfigError("should be true in a live run, which also learns from its own decisions", "dataset.online")
    if config.agent.learns_from_latest:
        raise ConfigError(f"{config.agent.name} needs envs that step together, so it cannot learn live", "agent.name")
    updates = config.agent.to_dict().get("n_updates_per_opt", 1)
    defaults: dict[str, Any] = {
        "model_dir": str(folder),
        "max_env_steps": _MOST_UPDATES // updates if type(updates) is int else None,
    }
    defaults |= {} if "save_minutes" in config.trainer.written() else {"save_minutes": 1.0}
    return config.with_defaults(trainer=config.trainer.with_defaults(**defaults))


def _spec(known: Spec | None, observation_space: Any, action_space: Any, owner: str) -> Spec:
    for key, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not (isinstance(space, spaces.Space) or (known and space is None)):
            raise ConfigError("should be a Gymnasium space, unless init_from names a run that has one", key)
    observation = known.observation if known and observation_space is None else _observations(observation_space)
    with within("action_space"):
        action = known.action if known and action_space is None else ActionSpec.of(action_space)
    if not known:
        return Spec(observation, action)
    refuse_several_agents(known)
    if not (given := Spec(observation, action)).fits(known):
        raise ConfigError(f"{owner} has {known}, but the spaces that were given have {given}")
    return replace(known, time_limit=None, limits={})


def _observations(space: Any) -> ObservationSpec:
    """No observation is known yet, so only its bounds can show that a feature lies far from zero."""
    with within("observation_space"):
        observation = ObservationSpec.of(space)

    def with_offset(field: Field) -> Field:
        box = field.pick(space)
        bounds = np.stack([box.low, box.high]).astype(np.float64) if field.is_quantity else None
        return field if bounds is None else field.around(np.where(np.isfinite(bounds).all(0), bounds, 0))

    return replace(observation, fields=tuple(map(with_offset, observation.fields)))
