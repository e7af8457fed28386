"""An agent as the rest of the library uses it: on stored observations, behind its chain of transforms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, cast

import jax
import jax.numpy as jnp

from border_jax.agents.base import Agent
from border_jax.agents.settings import USUAL_N_STEP
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Batch, Key, Observation, PyTree, Reduce, UpdateInfo
from border_jax.core.windows import View
from border_jax.errors import ConfigError
from border_jax.learner.actor import Actor
from border_jax.learner.averaging import AVERAGE, Average
from border_jax.learner.chain import Chain
from border_jax.learner.pool import POOL, Pool
from border_jax.learner.state import AgentState, NamedStates, PolicyState
from border_jax.nn.layers import computing_in
from border_jax.spaces import Extra, ObservationSpec, Spec
from border_jax.transforms.base import CLOCK_SPEED, Link, Transform, Updated
from border_jax.transforms.standardise import Standardise


@dataclass(frozen=True, eq=False)
class Learner:
    """Makes and updates the state of an agent and of its transforms. Its `actor` acts with the policy in that state.

    Attributes:
        given: The agent as the config has it.
        spec: The stored observations, and the actions.
        chain: The transforms, and the agent behind them.
    """

    given: Agent
    spec: Spec
    chain: Chain

    @classmethod
    def of(cls, agent: Agent, spec: Spec, fixed_statistics: bool = False) -> "Learner":
        """Bind an agent to those spaces. With `fixed_statistics`, a dataset gives those of its observations."""
        chain = Chain.of(agent, spec, fixed_statistics)
        if spec.observation.mask and not agent.honours_masks:
            raise ConfigError(f"{agent.name} does not set honours_masks = True, so it cannot use action masks", "name")
        return cls(agent, spec, chain)

    @property
    def agent(self) -> Any:
        """The agent, bound to what its networks get."""
        return self.chain.agent

    @cached_property
    def actor(self) -> Actor:
        """It acts with what `policy` returns."""
        return Actor(self.spec, self.chain)

    @property
    def seen(self) -> ObservationSpec:
        """The part of the observations that acting needs."""
        keys = self.given.acts_on_keys
        return self.spec.observation.only(keys) if keys else self.spec.observation

    @property
    def standardise(self) -> Standardise | None:
        """The transform that standardises the stored observations themselves, if there is one."""
        found = (transform for transform in self.chain.transforms if isinstance(transform, Standardise))
        return None if self.given.transforms else next(found, None)

    def declared_extras(self) -> list[tuple[str, Extra]]:
        """Return what the transforms and the agent need in `batch.extras`. Several may ask for one name."""
        parts: list[Any] = [*self.chain.transforms, self.given.bind(self.spec)]
        return [declared for part in parts for declared in part.declare_extras().items()]

    def replay_view(self, n_step: Literal["auto"] | int) -> View:
        """Return how a window of replay becomes the batch that `update` takes."""
        if n_step == "auto":
            return self._as_the_chain_wants(replace(self.agent.replay_view(USUAL_N_STEP), may_shorten=True))
        return self._as_the_chain_wants(self.agent.replay_view(n_step))

    def _as_the_chain_wants(self, view: View) -> View:
        for transform in reversed(self.chain.transforms):
            view = transform.replay_view(view)
        return view

    def init(self, key: Key) -> AgentState:
        """Return the first state."""
        state = self._named("models", self.agent.init(key), lambda transform: transform.init(key))
        state = state._replace(average=Average.of(self.latest_policy(state))) if self.given.average_over else state
        return state._replace(pool=Pool.of(self.policy(state))) if self.spec.team and self.spec.team.is_game else state

    def policy(self, state: AgentState) -> PolicyState:
        """Return the policy that is evaluated, saved and exported."""
        return state.average.policy if AVERAGE in state else self.latest_policy(state)

    def latest_policy(self, state: AgentState) -> PolicyState:
        """Return the part of the state that acting needs, as the last update left it."""
        params = self.agent.policy(state.models)
        return self._named("params", params, lambda transform: transform.for_policy(state.get(transform.name)))

    def collecting_state(self, state: AgentState) -> PolicyState:
        """Return all that training needs to act: the latest policy, and in a game the pool of earlier ones."""
        return self.latest_policy(state)._replace(**({POOL: state.pool} if POOL in state else {}))

    def policy_shape(self) -> PolicyState:
        """Return the shapes and types of a policy, for reading one into."""
        return jax.eval_shape(lambda: self.policy(self.init(root_key(0))))

    def _named(self, name: str, own: PyTree, state_of: Callable[[Transform], PyTree]) -> NamedStates:
        states = {transform.name: state_of(transform) for transform in self.chain.transforms}
        return NamedStates({name: own} | {name: state for name, state in states.items() if state is not None})

    def summary(self, state: AgentState) -> dict[str, Any]:
        """Return the settings that the run has found, with the state's leading axes."""
        found = {"gamma": self.agent.gamma}
        for transform in self.chain.transforms:
            found |= transform.summary(state.get(transform.name))
        return found

    def with_schedules(self, record: dict[str, Any], env_steps: int) -> dict[str, Any]:
        """Return a record of metrics with the agent's schedules, such as epsilon, as they stood while it was made."""
        record = dict(record)
        return self.agent.schedules(round(env_steps * cast(float, record.pop(CLOCK_SPEED, 1)))) | record

    def update(
        self, state: AgentState, batch: Batch, key: Key, step: Array, reduce: Reduce, uniform_obs: Observation = None
    ) -> tuple[AgentState, UpdateInfo]:
        """Run gradient update number `step`. If the batch was drawn by priority, `uniform_obs` were drawn uniformly."""
        axes, transforms = batch.reward.shape, self.chain.transforms
        keeps_axes = self._as_the_chain_wants(view := self.agent.replay_view(1)) is view

        def as_seen(index: int, stored: Observation) -> Observation:
            obs = self.actor.inputs(stored)
            for transform in transforms[:index]:
                obs = transform.apply(transform.for_policy(state.get(transform.name)), None, obs)[0]
            return obs

        def act_from(index: int, obs: Observation, mask: Array | None = None) -> Array:
            if index == len(transforms):
                return self.agent.act(self.agent.policy(state.models), obs, **({} if mask is None else {"mask": mask}))
            transform = transforms[index]
            own = transform.for_policy(state.get(transform.name))
            return transform.action_for_env(own, act_from(index + 1, transform.apply(own, None, obs)[0], mask))

        def update_from(index: int, batch: Batch, key: Key) -> Updated:
            if index < len(transforms):
                uniform = None if any(earlier.carry_size for earlier in transforms[:index]) else uniform_obs
                rest = partial(update_from, index + 1), partial(act_from, index + 1)
                link = Link(key, reduce, step, uniform, partial(as_seen, index), *rest)
                return transforms[index].update(state.get(transforms[index].name), batch, link)
            batch = _reshaped(batch, axes) if keeps_axes else batch
            models, info = self.agent.update(state.models, batch, key, step, reduce)
            return {"models": models}, info

        batch = self._with_masks(_reshaped(batch, (batch.reward.size,)))  # The chain sees each step as a row.
        batch = batch._replace(obs=self.actor.inputs(batch.obs), next_obs=self.actor.inputs(batch.next_obs))
        with computing_in(self.agent.compute_dtype):
            states, info = update_from(0, batch, key)
        state = NamedStates({name: states.get(name, old) for name, old in state.items()})
        if share := self.given.average_over:
            state = state._replace(average=state.average.including(self.latest_policy(state), share))
        if POOL in state:
            state = state._replace(pool=state.pool.including(self.policy(state), step))
        return state, info

    def _with_masks(self, batch: Batch) -> Batch:
        """Nothing follows a state with no legal action. Its mask becomes all true, so that values stay finite."""
        mask, next_mask = (self.spec.observation.without_mask(obs)[1] for obs in (batch.obs, batch.next_obs))
        if mask is None:
            return batch
        goes_on = self.spec.discrete.has_legal(next_mask)
        masks = {"action_mask": mask, "next_action_mask": next_mask | ~goes_on[:, None]}
        return batch._replace(discount=jnp.where(goes_on, batch.discount, 0), extras=batch.extras | masks)


def _reshaped(batch: Batch, axes: tuple[int, ...]) -> Batch:
    return jax.tree.map(lambda x: x.reshape(axes + x.shape[batch.reward.ndim :]), batch)
