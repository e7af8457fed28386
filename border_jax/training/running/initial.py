"""The state that a new run starts from: fresh weights, a dataset's statistics, or another run's agent."""

from typing import Any, NamedTuple

import jax
import numpy as np

from border_jax.checkpoint.format import Checkpoint, name_leaves
from border_jax.checkpoint.lookup import read_run
from border_jax.config.base import within
from border_jax.training.planning.inherit import inherit, starting_average
from border_jax.training.planning.plan import Plan
from border_jax.training.run_folder.inherited_replay import pushed_again, read_replay
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import TrainState


class Given(NamedTuple):
    arrays: dict[str, np.ndarray]  # They are the agent's, by name. Each has an axis of seeds, or fits them all.
    replay: Any = None


def given_arrays(plan: Plan) -> Given:
    """What does not start fresh."""
    given, replay = {}, None
    if plan.dataset and (standardise := plan.learner.standardise):
        # With their weight, so that the first batch of a later online run does not replace them.
        statistics = standardise.of_moments(*plan.dataset.statistics(standardise.robust), len(plan.dataset), np)
        given = {f"normalizer.{name}": np.asarray(x, np.float32) for name, x in statistics._asdict().items()}
    if source := plan.config.init_from:

        def read(checkpoint: Checkpoint) -> Given:
            return Given(inherit(plan, checkpoint), read_replay(plan, checkpoint) if source.replay else None)

        with within("init_from"):
            inherited, replay = read_run(
                source.run, source.checkpoint, read, "everything" if source.replay else "agent"
            )
        given |= inherited
    given = starting_average(plan, given) | given
    return Given(given, replay)


def initial_state(source: Source, given: Given) -> TrainState:
    state, layout = source.init_state(), source.layout
    leaves = [
        layout.put(np.array(np.broadcast_to(given.arrays[name], leaf.shape), leaf.dtype))
        if name in given.arrays
        else leaf
        for name, leaf in name_leaves(state.agent).items()
    ]
    replay = pushed_again(source.plan, *given.replay, state.replay) if given.replay else state.replay  # type: ignore[call-arg]
    return state._replace(agent=jax.tree.unflatten(jax.tree.structure(state.agent), leaves), replay=replay)
