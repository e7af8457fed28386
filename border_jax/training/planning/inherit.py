"""`init_from`: which of another run's arrays a new agent takes."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from border_jax.checkpoint.format import Checkpoint, name_leaves
from border_jax.checkpoint.migrations import stored_spec
from border_jax.errors import ConfigError
from border_jax.learner.averaging import AVERAGE
from border_jax.nn.modules import LOG_STD
from border_jax.training.planning.new_features import fitted_to_the_dataset
from border_jax.training.planning.other_constraints import fitted_to_the_constraints
from border_jax.training.planning.plan import Plan

logger = logging.getLogger(__name__)

_FIRST_LOG_STD = -2.0  # This keeps it near enough to the policy that is taken over.


def without_optimizers(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if "opt_state" not in name.split(".")}


def inherit(plan: Plan, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The policy, and each other network that has the same shape. Optimizers start anew, unless replay comes too."""
    assert plan.config.init_from
    spec, seeds = stored_spec(checkpoint.info), checkpoint.info["seeds"]
    index = plan.config.init_from.seed_index
    widened = bool(spec.table and plan.learner.spec.table and not plan.env)
    if not (widened or spec.fits(plan.learner.spec)):
        raise ConfigError(f"that run has {spec}, but this one has {plan.learner.spec}", "run")
    seed_by_seed = index is None and len(seeds) == len(plan.layout.seeds)
    if not seed_by_seed and (len(seeds) > 1 if index is None else index >= len(seeds)):
        raise ConfigError(f"should choose one of that run's {len(seeds)} seeds, from 0", "seed_index")

    stored = checkpoint.read_arrays("agent")
    agent = plan.steps.agent_shape()
    for key in ("normalize_obs", "robust_scaling", "zoom_actions", "activation"):
        if (theirs := checkpoint.info["config"]["agent"].get(key, False)) != getattr(plan.config.agent, key):
            raise ConfigError(f"that run has agent.{key} {json.dumps(theirs)}; use the same", "run")
    stored = fitted_to_the_constraints(plan, spec, stored)
    if not plan.config.init_from.replay:
        stored = _from_its_average(plan, stored)
    stored = fitted_to_the_dataset(plan, spec if widened else replace(spec, table=None), stored)
    for part, origin in plan.learner.agent._starts_as.items():
        if not any(name.startswith(f"models.{part}.") for name in stored):
            stored = {name.replace(f"models.{origin}.", f"models.{part}."): x for name, x in stored.items()} | stored
    offered = _by_part({name: array.shape[len(seeds) > 1 :] for name, array in stored.items()})
    acting = {id(leaf) for leaf in jax.tree.leaves(plan.learner.latest_policy(agent))}

    not_acting = {link.name for link in plan.learner.chain.transforms if not link.changes_policy}
    afresh = {AVERAGE, *(link.name for link in plan.learner.chain.transforms if not link.is_inherited)}
    afresh = set() if plan.config.init_from.replay else afresh
    inherited, fresh = {}, []

    def own(name: str) -> np.ndarray:
        return stored[name] if seed_by_seed or len(seeds) == 1 else stored[name][index]

    for part, leaves in _by_part(name_leaves(agent)).items():
        ours, theirs = {name: leaf.shape for name, leaf in leaves.items()}, offered.get(part, {})
        differing = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        if part.partition(".")[0] in afresh or (part.startswith(f"{AVERAGE}.") and differing):
            continue
        misfit = next((name for name in differing if LOG_STD not in name.split(".")), None)
        if misfit and part.partition(".")[0] in not_acting:
            continue
        if misfit and any(id(leaf) in acting for leaf in leaves.values()):
            there, here = (shapes.get(misfit, "nothing") for shapes in (theirs, ours))
            raise ConfigError(
                f"that run's policy has {there} for {misfit}, not {here}; use its network settings", "run"
            )
        if misfit:
            fresh.append(part.removeprefix("models."))
            continue
        for name in ours.keys() - differing:
            inherited[name] = own(name)
        for name in ours.keys() - theirs.keys():  # This is a deviation, which the other actor did not have.
            inherited[name] = np.full(ours[name], _FIRST_LOG_STD if name.endswith(".bias") else 0, np.float32)
    for name, leaf in name_leaves(agent).items() if plan.config.init_from.replay else ():
        if "opt_state" in name and name in stored and stored[name].shape[len(seeds) > 1 :] == leaf.shape:
            inherited[name] = own(name)
    logger.info("Starting from %s%s", checkpoint.path, f", except for {', '.join(fresh)}" if fresh else "")
    return inherited


def _names_in_the_average(plan: Plan) -> dict[str, str]:
    """For each array of the agent that is part of its policy, return the name that its average would have."""
    agent = plan.steps.agent_shape()
    in_policy = {id(leaf): name for name, leaf in name_leaves(plan.learner.latest_policy(agent)).items()}
    found = ((name, in_policy.get(id(leaf))) for name, leaf in name_leaves(agent).items())
    return {name: f"{AVERAGE}.policy.{own}" for name, own in found if own}


def _from_its_average(plan: Plan, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's policy is its average, if it has one, so that is what another run goes on from."""
    names = _names_in_the_average(plan).items()
    fitting = {name: stored[own] for name, own in names if name in stored and own in stored}
    fitting = {name: array for name, array in fitting.items() if array.shape == stored[name].shape}
    return {name: array for name, array in stored.items() if not name.startswith(f"{AVERAGE}.")} | fitting


def starting_average(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays of an average that is the same as the policy which a run was given."""
    names = _names_in_the_average(plan) if given and plan.config.agent.average_over else {}
    return {own: given[name] for name, own in names.items() if name in given}


def _by_part(named: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Grouped by the field of the agent's state, such as `models.critic`, and without optimizers."""
    parts: dict[str, dict[str, Any]] = {}
    for name, value in without_optimizers(named).items():
        parts.setdefault(".".join(name.split(".")[:2]), {})[name] = value
    return parts
