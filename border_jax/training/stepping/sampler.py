"""How training acts, and what it keeps of each step. Both parts are pure, and run inside the compiled step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp

from border_jax import backend
from border_jax.agents.learner import Learner, PolicyState
from border_jax.config import StepProcessorConfig
from border_jax.core.types import Array, Key, Observation, Step, Transition
from border_jax.spaces import Extra, Spec


@dataclass(frozen=True)
class StepProcessor:
    """Turns steps into transitions. Recorded returns stay those of the steps."""

    config: StepProcessorConfig = field(default_factory=StepProcessorConfig)

    def declare_extras(self, spec: Spec) -> Mapping[str, Extra]:
        """What it reads from `step.extras`, or puts into the transition's, by name."""
        return {}

    def process(self, step: Step) -> Transition:
        clip = self.config.reward_clip
        reward = jnp.clip(step.reward, -clip, clip) if clip else step.reward
        return Transition(step.obs, step.action, reward, step.next_obs, step.terminated, step.first, extras=step.extras)


@dataclass(frozen=True)
class SyncSampler:
    """Chooses the actions that training takes: uniformly random in warm-up, then the agent's."""

    honours_masks: ClassVar[bool] = True  # a subclass has to say so itself

    def act(
        self,
        learner: Learner,
        policy: PolicyState,
        obs: Observation,
        key: Key,
        env_steps: Array,
        warming_up: Array,
    ) -> Array:
        explore_key, random_key = jax.random.split(key)
        random_action = learner.random_action(obs, random_key)

        def explore(_: object) -> Array:
            return learner.explore(policy, obs, explore_key, env_steps).astype(random_action.dtype)

        if learner.spec.observation.has_image:  # a CNN costs more than a branch
            return backend.current().when(~jnp.asarray(warming_up), explore, random_action)
        return jnp.where(warming_up, random_action, explore(None))
