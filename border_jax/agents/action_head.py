"""From a network's outputs to a distribution. This is the one place that asks what kind of action a run has."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn

from border_jax.agents.choices import Branches, Choices
from border_jax.agents.distributions import Categorical, Continuous, Deterministic, Mixed, SquashedGaussian
from border_jax.core.types import Array, Batch
from border_jax.nn.modules import Gaussian, Hybrid, Outputs
from border_jax.spaces import ActionSpec


@dataclass(frozen=True)
class ActionHead:
    """The last layers of a network that acts, and the meaning of their outputs.

    Attributes:
        space: The actions.
        choices: The layout of the outputs for the discrete part, if there is one.
        continuous: The class of the distribution for the continuous part.
    """

    space: ActionSpec
    choices: Choices | None
    continuous: type[Continuous] = SquashedGaussian

    @classmethod
    def of(
        cls, space: ActionSpec, continuous: type[Continuous] = SquashedGaussian, branches: Branches = "auto"
    ) -> "ActionHead":
        """Return the head for those actions.

        Args:
            space: The actions.
            continuous: The class of the distribution for the continuous part.
            branches: Whether each discrete dimension has outputs of its own.
        """
        return cls(space, Choices.of(space.discrete, branches) if space.discrete else None, continuous)

    @property
    def is_mixed(self) -> bool:
        """Whether an action has both a discrete and a continuous part."""
        return bool(self.choices and self.space.n_continuous)

    @property
    def n_discrete(self) -> int | None:
        """The number of outputs for the discrete part, or None if there is no such part."""
        return self.choices.size if self.choices else None

    def on(self, torso: nn.Module) -> nn.Module:
        """Return the module that puts this head on a torso."""
        has_deviation = self.continuous is not Deterministic
        if not self.choices:
            return (Gaussian if has_deviation else Outputs)(torso, self.space.size)
        if not self.is_mixed:
            return Outputs(torso, self.choices.size)
        return Hybrid(torso, self.choices.size, self.space.n_continuous, has_deviation)

    def distribution(self, outputs: Any, mask: Array | None = None) -> Any:
        """Return the `Distribution` that a network's outputs stand for.

        Args:
            outputs: What the module from `on` returned.
            mask: The legal actions of each row, if not all are.
        """
        if not self.choices:
            return self.continuous(*outputs) if isinstance(outputs, tuple) else self.continuous(outputs)
        if not self.is_mixed:
            return Categorical(self.choices, outputs, mask)
        mean, log_std, logits = outputs
        return Mixed(self.space, Categorical(self.choices, logits, mask), self.continuous(mean, log_std))

    def at_obs(self, outputs: Any, batch: Batch) -> Any:
        """Return the distribution of the outputs for `batch.obs`, over the actions that were legal there."""
        return self.distribution(outputs, batch.extras.get("action_mask"))

    def at_next_obs(self, outputs: Any, batch: Batch) -> Any:
        """Return the distribution of the outputs for `batch.next_obs`, over the actions that were legal there."""
        return self.distribution(outputs, batch.extras.get("next_action_mask"))

    def value_of(self, values: Array, action: Array) -> Array:
        """From critics that give a value for each discrete action, pick those of `action`: `[critic, ..., batch]`."""
        if not self.choices:
            return values
        heads = self.choices.heads(values.swapaxes(0, 1))
        return self.choices.taken(heads, self.space.split(action)[0]).transpose(1, 2, 0)
