"""The state that a new run starts from: fresh weights, a dataset's statistics, or another run's agent."""

import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from border_jax.agents.learner import AgentState
from border_jax.checkpoint.format import Checkpoint, name_leaves
from border_jax.checkpoint.lookup import read_run
from border_jax.config.base import within
from border_jax.errors import ConfigError
from border_jax.generator import root_key
from border_jax.spaces import Spec
from border_jax.training.plan import Plan
from border_jax.training.source import Source
from border_jax.training.state import TrainState

logger = logging.getLogger(__name__)


def without_optimizers(agent: AgentState) -> dict[str, Any]:
    return {name: leaf for name, leaf in name_leaves(agent).items() if "opt_state" not in name.split(".")}


def given_arrays(plan: Plan) -> dict[str, np.ndarray]:
    """The agent's arrays that do not start fresh, by name. Each has an axis of seeds, or fits them all."""
    given = {}
    if plan.dataset and plan.learner.agent.normalize_obs:
        given["normalizer.mean"], given["normalizer.variance"] = plan.dataset.statistics()
    if source := plan.config.init_from:
        with within("init_from"):
            given |= read_run(source.run, source.checkpoint, lambda checkpoint: _inherit(plan, checkpoint))
    return given


def initial_state(source: Source, given: Mapping[str, np.ndarray]) -> TrainState:
    state, layout = source.init_state(), source.layout
    leaves = [
        layout.put(np.array(np.broadcast_to(given[name], leaf.shape))) if name in given else leaf
        for name, leaf in name_leaves(state.agent).items()
    ]
    return state._replace(agent=jax.tree.unflatten(jax.tree.structure(state.agent), leaves))


def _inherit(plan: Plan, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """All weights of the same name and shape. Optimizers start anew, and so do their schedules."""
    assert plan.config.init_from
    spec, seeds, index = (
        Spec.from_dict(checkpoint.info["spec"]),
        checkpoint.info["seeds"],
        plan.config.init_from.seed_index,
    )
    if not spec.fits(plan.learner.spec):
        raise ConfigError(f"that run has {spec}, but this one has {plan.learner.spec}", "run")
    seed_by_seed = index is None and len(seeds) == len(plan.layout.seeds)
    if not seed_by_seed and (len(seeds) > 1 if index is None else index >= len(seeds)):
        raise ConfigError(f"should choose one of that run's {len(seeds)} seeds, from 0", "seed_index")

    stored = checkpoint.read_arrays("agent")
    agent = jax.eval_shape(lambda seed: plan.steps.init_agent(root_key(seed)), np.uint32(0))
    if (agent.normalizer is None) == ("normalizer.mean" in stored):
        raise ConfigError("that run has another agent.normalize_obs; use the same", "run")
    acting = {id(leaf) for leaf in jax.tree.leaves(plan.learner.policy(agent))}
    inherited, fresh = {}, set()
    for name, leaf in without_optimizers(agent).items():
        array = stored.get(name)
        if array is not None and array.shape[len(seeds) > 1 :] == leaf.shape:
            inherited[name] = array if seed_by_seed or len(seeds) == 1 else array[index]
        elif id(leaf) in acting and ".log_std." not in name:
            raise ConfigError(f"that run's policy has no {name} of shape {leaf.shape}; use its network settings", "run")
        else:
            fresh.add("log_std" if ".log_std." in name else name.split(".")[1])
    logger.info("Starting from %s%s", checkpoint.path, f", except for {', '.join(sorted(fresh))}" if fresh else "")
    return inherited
