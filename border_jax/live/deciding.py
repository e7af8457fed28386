"""Drawing one action, by the learner or the fallback, with the probability that it really had."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.core.generator import root_key
from border_jax.core.types import Array, Observation
from border_jax.datasets.live_log import Codec
from border_jax.errors import ConfigError, PolicyError
from border_jax.judging.simple_rules import AtRandom, SimpleRule
from border_jax.learner.actor import Actor, Memory, Options
from border_jax.learner.state import PolicyState
from border_jax.live.inputs import Seen
from border_jax.policies.calling import CallablePolicy
from border_jax.policies.players import ask_rule

LEARNER, FALLBACK = "learner", "fallback"
# Random actions may keep a long episode from the states that the policy would reach alone. Training holds its noise
# for that. Here every other stretch of an episode is calm, and has only a share of the usual exploration.
_STRETCH, _EXPLORING_WHEN_CALM = 512, 0.02


class Decision(NamedTuple):
    """What `Live.act` answers.

    Attributes:
        id: The number to give to `reward`.
        action: What to do, in the action space's own types.
        probability: That with which this action was drawn, or None if it has a continuous part.
        decided_by: `learner` or `fallback`.
    """

    id: int
    action: Any
    probability: float | None
    decided_by: str


class Published(NamedTuple):
    """The learner's latest policy, and the number of transitions that it has, which exploration follows."""

    policy: PolicyState
    env_steps: int


class History(NamedTuple):
    """What the next decision of an episode has to know about those before."""

    decided_by: str
    belief: float  # The probability that the episode is the learner's, for someone who has seen only its actions.
    step: int = 0
    memory: Memory = None  # It is None at the episode's start.
    last_action: str | None = None  # This is what was really done, as the log has it.
    last_reward: float = 0.0


class Decider:
    """Acts as training does, but draws its noise anew at each step, so that each action has a known probability."""

    def __init__(self, actor: Actor, seed: int, random_steps: int, fallback: Any) -> None:
        self._actor, self._seed, self._random_steps = actor, seed, random_steps
        self._space, self._codec = actor.spec.action, Codec(actor.spec)
        self._has_probabilities = not self._space.n_continuous and actor.chain.agent.knows_probabilities
        self._fallback = None if fallback is None else self._as_rule(fallback)
        self._falls_back_at_random = isinstance(fallback, AtRandom)
        self._program = backend.current().precise_jit(self._explore)
        self._no_action = self._space.zeros()[None]

    def compile(self, policy: PolicyState) -> None:
        """Compile now, so that no decision waits for that."""
        zeros = jax.tree.map(lambda zero: np.ones_like(zero)[None], self._actor.spec.observation.zeros())
        self._ask_learner(Published(policy, 0), zeros, History(LEARNER, 1.0), 0, self._no_action)

    def begin(self, decision_id: int, share: float) -> History:
        """Give a new episode to the learner with that probability, and otherwise to the fallback."""
        is_learners = share == 1 or np.random.default_rng([self._seed, decision_id]).random() < share
        return History(LEARNER if is_learners else FALLBACK, share)

    def decide(self, published: Published, seen: Seen, history: History, decision_id: int) -> tuple[Decision, History]:
        """Return the decision, and the history that the episode has after it."""
        obs, is_learners = self._codec.observations([seen.observation], [seen.mask]), history.decided_by == LEARNER
        # The probability of an action counts both ways in which it can come about, so the rule is asked for that too.
        needs_rule = not is_learners or (self._has_probabilities and history.belief < 1)
        rules_own = self._fallback(seen, obs) if needs_rule and self._fallback else None
        by_rule = self._no_action if rules_own is None else self._as_seen(rules_own)
        explored, probabilities, memory = self._ask_learner(published, obs, history, decision_id, by_rule)
        if is_learners and not np.isfinite(explored).all():
            if not self._fallback:
                raise PolicyError("the policy's action for this observation is not finite, and there is no fallback")
            rules_own, is_learners = self._fallback(seen, obs), False
        action = self._space.to_env(explored[0]) if is_learners else rules_own
        probability, belief = None, history.belief
        if probabilities is not None:
            by_learner = belief * float(probabilities[0 if is_learners else 1])
            by_fallback = float(not is_learners or (rules_own is not None and (explored == by_rule).all()))
            if self._falls_back_at_random:
                by_fallback = 1 / float(
                    np.ravel(self._actor.spec.discrete.n_legal(self._actor.spec.observation.without_mask(obs)[1]))[0]
                )
            probability = min(by_learner + (1 - belief) * by_fallback, 1.0)
            belief = by_learner / probability
        decision = Decision(decision_id, action, probability, LEARNER if is_learners else FALLBACK)
        return decision, History(history.decided_by, belief, history.step + 1, memory)

    def _as_seen(self, action: Any) -> np.ndarray:
        return self._space.from_env(self._space.stacked([action])).astype(self._no_action.dtype)

    def _ask_learner(self, published: Published, obs: Any, history: History, number: int, other: np.ndarray) -> Any:
        before = None
        if self._actor.memory_size:
            action = self._no_action if history.last_action is None else self._codec.actions([history.last_action])
            memory = self._actor.reset(1) if history.memory is None else history.memory
            before = memory, action, np.full(1, history.last_reward, np.float32), np.bool_(history.memory is not None)
        counts = np.array([number % 2**32, min(published.env_steps, 2**31), history.step // _STRETCH % 2], np.uint32)
        return jax.tree.map(np.asarray, self._program(published.policy, obs, before, counts, other))

    def _explore(self, policy: PolicyState, obs: Observation, before: Any, counts: Array, other: Array) -> Any:
        """Return the learner's action, the probabilities that it gives to that and to the `other`, and its memory."""
        memory = None
        if before:
            memory, last_action, last_reward, has_begun = before
            memory = jnp.where(has_begun, self._actor.observe(memory, last_reward, last_action), memory)
        explore_key, random_key, calm_key = jax.random.split(jax.random.fold_in(root_key(self._seed), counts[0]), 3)
        env_steps, warming_up = counts[1].astype(jnp.float32), counts[1] < self._random_steps
        exploring = jnp.where(counts[2] == 0, 1, _EXPLORING_WHEN_CALM)

        def choose(options: Options) -> Array:
            at_random = options.random_action(obs, random_key)
            explored = options.explore(policy, obs, explore_key, env_steps).astype(at_random.dtype)
            explores = jax.random.uniform(calm_key) < exploring
            return jnp.where(explores, jnp.where(warming_up, at_random, explored), options.act(policy, obs))

        def probability(action: Array) -> Array:
            options = Options(self._actor, memory)
            uniform = 1 / self._actor.spec.discrete.n_legal(options.mask(obs))
            explored = jnp.where(warming_up, uniform, options.probability(policy, obs, explore_key, env_steps, action))
            is_best = (options.act(policy, obs) == action).reshape(len(action), -1).all(-1)
            return exploring * explored + (1 - exploring) * is_best

        action, after = self._actor.act_by(choose, policy, memory, obs)
        if not self._has_probabilities:
            return action, None, after
        return action, jnp.concatenate([probability(action), probability(other)]), after

    def _as_rule(self, fallback: Any) -> Callable[[Seen, Any], Any]:
        """Return a function from an observation, as it was given and as it is stored, to the fallback's action."""
        space = self._space
        if isinstance(fallback, SimpleRule):
            rule = fallback.for_spaces(self._actor.spec)
            return lambda seen, obs: space.to_env(rule.actions(obs)[0])
        if not callable(fallback):
            raise ConfigError("should be a function from one observation to an action, or a policy", "fallback")
        if isinstance(fallback, CallablePolicy):
            fallback.refuse_memory("be a fallback")
            if not fallback.spec.fits(self._actor.spec):
                raise ConfigError(f"has {fallback.spec}, but this run has {self._actor.spec}", "fallback")
            blank = jax.tree.map(lambda zero: np.ones_like(zero)[None], fallback.spec.observation.zeros())
            fallback.actor.compiled_act(fallback.state, None, blank)  # No decision may wait for a compilation.
            if (own_mask := fallback.spec.observation.mask) and own_mask.path:  # It finds the mask by itself.
                return lambda seen, obs: ask_rule(fallback, seen.raw, None, space, "as the fallback")
        return lambda seen, obs: ask_rule(fallback, seen.raw, seen.legal, space, "as the fallback")
