"""What an agent is told about its run, so that it can choose its own defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from border_jax.spaces import Spec

Defaults = dict[str, Any]  # Values by dotted key, such as `agent.batch_size` or `replay.n_step`.


class Traits(NamedTuple):
    """What a later run has to know about a stored agent, without importing its class."""

    has_critic: bool
    is_actor_critic: bool
    finds_horizon: bool = False


@dataclass(frozen=True)
class Situation:
    """The facts that a default may follow from. The budget and the evaluation are not among them.

    Attributes:
        spec: The observations and the actions.
        num_envs: The number of envs that collect, or 1 if there are none.
        has_dataset: Whether the run learns from a dataset.
        offline: Whether it learns from that dataset alone.
        n_rows: The size of an offline dataset, once it has been read.
        log_explores: A function that tells whether that dataset has episodes of several steps, and tried every action
            everywhere. Finding out takes a moment.
        relabels_goals: Whether replay uses hindsight.
        opt_interval: The env steps for each optimization step.
        has_own_warm_up: Whether the user wrote `trainer.warmup_period`.
        is_live: Whether its decisions are taken for real, in the user's own loop.
        parent: The agent of the run that `init_from` names, if there is one.
    """

    spec: Spec
    num_envs: int = 1
    has_dataset: bool = False
    offline: bool = False
    n_rows: int | None = None
    relabels_goals: bool = False
    has_own_warm_up: bool = False
    parent: Traits | None = None
    opt_interval: int = 1
    is_live: bool = False
    log_explores: Callable[[], bool] = bool

    @property
    def is_game(self) -> bool:
        """Whether the run learns by self-play."""
        return bool(self.spec.team and self.spec.team.is_game)

    @property
    def has_discrete_states(self) -> bool:
        """Whether every part of the observation is discrete, so that one state says little about another."""
        return all(field.categories for field in self.spec.observation.fields)

    @property
    def continues_a_clone(self) -> bool:
        """Whether an online run starts from a policy that comes without a critic."""
        return bool(self.parent and not self.parent.has_critic and not self.offline)
