"""The state that a new run starts from: fresh weights, a dataset's statistics, or another run's agent."""

from collections.abc import Mapping

import jax
import numpy as np

from border_jax.checkpoint.format import name_leaves
from border_jax.checkpoint.lookup import read_run
from border_jax.config.base import within
from border_jax.training.planning.inherit import inherit
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import TrainState


def given_arrays(plan: Plan) -> dict[str, np.ndarray]:
    """The agent's arrays that do not start fresh, by name. Each has an axis of seeds, or fits them all."""
    given = {}
    if plan.dataset and (standardise := plan.learner.standardise):
        # With their weight, so that the first batch of a later online run does not replace them.
        statistics = standardise.of_moments(*plan.dataset.statistics(), len(plan.dataset), np)
        given = {f"normalizer.{name}": np.asarray(x, np.float32) for name, x in statistics._asdict().items()}
    if source := plan.config.init_from:
        with within("init_from"):
            given |= read_run(source.run, source.checkpoint, lambda checkpoint: inherit(plan, checkpoint))
    return given


def initial_state(source: Source, given: Mapping[str, np.ndarray]) -> TrainState:
    state, layout = source.init_state(), source.layout
    leaves = [
        layout.put(np.array(np.broadcast_to(given[name], leaf.shape), leaf.dtype)) if name in given else leaf
        for name, leaf in name_leaves(state.agent).items()
    ]
    return state._replace(agent=jax.tree.unflatten(jax.tree.structure(state.agent), leaves))
