"""Dropping the scale of rewards that came with `init_from`, if the new run's rewards are far smaller.

A scale grows with the rewards by itself, but never shrinks. It is kept where it still fits, since the critic's values
are in its units.
"""

import logging
import math
import re

import jax
import numpy as np

from border_jax.agents.reward_scale import RETURN
from border_jax.checkpoint.format import name_leaves
from border_jax.parallel.hosts import exchange
from border_jax.training.running.experience import some_experience
from border_jax.training.sources.base import Source

logger = logging.getLogger(__name__)

_OF_THE_SCALE = re.compile(r"(.*\.)?(reward_scale\.\w+|largest_reward)")
_FAR_SMALLER = 100


class InheritedScale:
    """Looks once, on the last step before the first update, so the outcome follows from the counters alone."""

    def __init__(self, source: Source) -> None:
        self._source = source
        is_due = source.plan.config.init_from and RETURN in source.plan.spec.extras and not source.position.opt_steps
        self._at = source.schedule.vector_steps_for(1) - 1 if is_due else math.inf

    def steps_until_due(self) -> float:
        """The vector steps that may pass before `look` has to be called."""
        return self._at - self._source.position.vector_steps

    def look(self) -> None:
        """Start the scale afresh, if that is due and called for."""
        if self.steps_until_due() > 0:
            return
        source, self._at = self._source, math.inf
        agent, rows = source.carry.state.agent, some_experience(source)
        named = name_leaves(agent)
        scales = [leaf for name, leaf in named.items() if name.endswith("reward_scale.largest")]
        then = max((float(np.max(source.layout.first_replica(leaf))) for leaf in scales), default=0.0)
        now = float(np.abs(rows.extras[RETURN]).max()) if rows else 0.0
        if not exchange(0 < _FAR_SMALLER * now < then)[0]:
            return
        logger.info("Returns reach %.3g here, and %.3g in the earlier run, so they are scaled anew", now, then)
        leaves = [
            source.layout.put(np.zeros(leaf.shape, leaf.dtype)) if _OF_THE_SCALE.fullmatch(name) else leaf
            for name, leaf in named.items()
        ]
        state = source.carry.state._replace(agent=jax.tree.unflatten(jax.tree.structure(agent), leaves))
        source.adopt(source.carry._replace(state=state))
