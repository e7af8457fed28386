"""Serving a saved policy as it is. Nothing is logged or learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from border_jax.errors import Conflict, LimitReached, UnknownId
from border_jax.live import inputs
from border_jax.live.deciding import LEARNER, Decision
from border_jax.live.inputs import Request
from border_jax.live.settings import refuse_several_agents
from border_jax.policies.policy import Policy


@dataclass
class _Episode:
    """What a policy with memory keeps of an open episode."""

    memory: np.ndarray
    last_id: int
    reward: float = 0.0


class FixedPolicy:
    """Has the methods of `Live` that the service calls, and acts as `load_policy` does. It is for one thread."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._actor, self.spec, self._n_decisions = policy, policy.actor, policy.spec, 0
        refuse_several_agents(self.spec)
        self._episodes: dict[str, _Episode] = {}
        self._names: dict[int, str] = {}  # The episode of each id that is the last of one.
        blank = jax.tree.map(lambda zero: np.ones_like(zero)[None], self.spec.observation.zeros())
        self._actor.compiled_act(policy.state, self._actor.reset(1), blank)  # No request may wait for a compilation.

    def act_on_all(self, requests: Sequence[Request]) -> list[Decision]:
        """Decide each request. If one is refused, none is decided."""
        observations = [inputs.read_one(self._policy.read, x, mask) for x, _, mask in requests]
        names = [None if name is None else inputs.episode_name(name) for _, name, _ in requests]
        n_new = sum(name not in self._episodes for name in set(names) - {None}) if self._actor.memory_size else 0
        if len(self._episodes) + n_new > inputs.MOST_OPEN_EPISODES:
            raise LimitReached(f"{inputs.MOST_OPEN_EPISODES:,} are open, which is the limit; end some", "episode")
        return list(map(self._act, observations, names))

    def _act(self, obs: Any, name: str | None) -> Decision:
        episode, space = self._forget(name), self.spec.action
        memory = self._actor.observe(episode.memory, [episode.reward]) if episode else self._actor.reset(1)
        action, memory = self._actor.compiled_act(self._policy.state, memory, obs)
        self._n_decisions += 1
        if name and memory is not None:
            self._episodes[name], self._names[self._n_decisions] = _Episode(np.asarray(memory), self._n_decisions), name
        return Decision(
            self._n_decisions, space.to_env(np.asarray(action)[0]), None if space.n_continuous else 1.0, LEARNER
        )

    def _forget(self, name: str | None) -> _Episode | None:
        if episode := self._episodes.pop(name or "", None):
            del self._names[episode.last_id]
        return episode

    def reward(self, id: int, value: float, action: Any = None, costs: Any = None) -> None:
        """Tell a policy with memory how the last decision of an episode turned out. No other has use for that."""
        if not self._actor.memory_size:
            raise Conflict("this service keeps no log, so the reward would be lost; start it with --learn --out DIR")
        space, value = self.spec.action, inputs.number(value, "value")
        done: Any = None if action is None else space.from_env(space.stacked([inputs.done_action(action, space)]))
        if not 0 < id <= self._n_decisions:
            raise UnknownId(f"there has been no decision {id}", "id")
        if episode := self._episodes.get(self._names.get(id, "")):
            episode.reward = value
            if done is not None:
                episode.memory = np.asarray(self._actor.observe(episode.memory, [0.0], done))

    def end(self, episode: str | int, observation: Any = None, action_mask: Any = None) -> None:
        """Forget an episode."""
        self._forget(inputs.episode_name(episode))

    def status(self) -> dict[str, Any]:
        """Return those keys of `Live.status` that apply."""
        fixed = {"rewarded": 0, "share": 1.0, "lead": None, "interval": None, "learning": False, "error": None}
        return {"decisions": self._n_decisions, "open_episodes": len(self._episodes)} | fixed

    def close(self) -> None:
        """It holds nothing that needs closing."""
