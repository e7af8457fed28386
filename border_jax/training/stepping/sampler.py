"""How training acts, and what it keeps of each step. Both parts are pure, and run inside the compiled step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.config import StepProcessorConfig
from border_jax.core.types import Array, Key, Observation, Step, Transition
from border_jax.learner.actor import Options
from border_jax.learner.state import PolicyState
from border_jax.spaces import Extra, Spec
from border_jax.utils.abilities import inherit_unless_overridden


@dataclass(frozen=True)
class StepProcessor:
    """Turns steps into transitions. Recorded returns stay those of the steps."""

    config: StepProcessorConfig = field(default_factory=StepProcessorConfig)

    def declare_extras(self, spec: Spec) -> Mapping[str, Extra]:
        """Name the arrays that it reads from `step.extras`, or puts into the transition's.

        Args:
            spec: The observations and the actions.
        """
        return {}

    def process(self, step: Step) -> Transition:
        """Return the transitions that replay keeps.

        Args:
            step: One step of each env.
        """
        clip = self.config.reward_clip
        reward = jnp.clip(step.reward, -clip, clip) if clip else step.reward
        return Transition(step.obs, step.action, reward, step.next_obs, step.terminated, step.first, extras=step.extras)


@dataclass(frozen=True)
class SyncSampler:
    """Chooses the actions that training takes: uniformly random in warm-up, then the agent's."""

    honours_masks: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        inherit_unless_overridden(cls, "honours_masks", ["act"], False)

    def act(
        self,
        learner: Options,
        policy: PolicyState,
        obs: Observation,
        key: Key,
        env_steps: Array,
        warming_up: Array,
    ) -> Array:
        """Return an action for each env.

        Args:
            learner: Offers `act`, `explore`, `random_action` and `mask` at this step.
            policy: The arrays to give to `act` and `explore`.
            obs: The stored observation of each env.
            key: A random key for this step.
            env_steps: The env steps so far.
            warming_up: Whether the run is still in its warm-up.
        """
        explore_key, random_key = jax.random.split(key)
        random_action = learner.random_action(obs, random_key)

        def explore(_: object) -> Array:
            return learner.explore(policy, obs, explore_key, env_steps).astype(random_action.dtype)

        if learner.spec.observation.has_image:  # A CNN costs more than a branch.
            return backend.current().when(~jnp.asarray(warming_up), explore, random_action)
        return jnp.where(warming_up, random_action, explore(None))
