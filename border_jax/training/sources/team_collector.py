"""Collecting with several learners, whose decisions interleave, while replay needs each agent's in one piece."""

import base64
import io
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.core.packing import Packed
from border_jax.core.types import Transition
from border_jax.envs.host_episodes import Identity
from border_jax.learner.actor import Actor
from border_jax.learner.team_memory import TeamMemory
from border_jax.replay.storage import example_transition
from border_jax.spaces import Spec
from border_jax.spaces.extra import ACTIVE
from border_jax.spaces.team import AGENT, Turn
from border_jax.training.sources.collector import Collector, put

_MOST_WAITING, _MOST_BYTES = 20_000, 2**23  # What waits is part of each checkpoint's manifest.
_SHARE_THAT_MAY_WAIT = 0.25
_DECIDED, _WAITING, _READY = range(3)


class Threads:
    """One env's transitions. An agent's wait until it has finished, and are then stored one for each step of the env.

    In a long episode they would wait too long, so they are then cut into pieces, which replay takes for timeouts.
    """

    def __init__(self, most_waiting: int) -> None:
        self.decided: dict[int, Transition] = {}  # By seat, the decisions that have had no answer yet.
        self.waiting: dict[int, list[Transition]] = {}
        self.ready: deque[Transition] = deque()
        self.n_steps, self._most_waiting = 0, most_waiting

    def answer(self, seat: int, has_finished: bool, **outcome: Any) -> None:
        """Complete an agent's last decision."""
        thread = self.waiting.setdefault(seat, [])
        outcome["first"] = not thread
        thread.append(self.decided.pop(seat)._replace(**outcome))
        if has_finished:
            self.ready += self.waiting.pop(seat)

    def cut(self) -> None:
        """Make all that waits ready."""
        for seat in sorted(self.waiting):
            self.ready += self.waiting.pop(seat)

    def next(self) -> Transition | None:
        """Return the transition that this step stores, if there is one."""
        self.n_steps += 1
        may_wait = min(self._most_waiting, _SHARE_THAT_MAY_WAIT * self.n_steps)
        if not self.ready and sum(map(len, self.waiting.values())) > may_wait:
            self.cut()
        return self.ready.popleft() if self.ready else None

    def as_text(self, example: Transition) -> str:
        """Return all that it holds."""
        rows = [(_DECIDED, seat, own) for seat, own in self.decided.items()]
        rows += [(_WAITING, seat, own) for seat, thread in self.waiting.items() for own in thread]
        rows += [(_READY, 0, own) for own in self.ready]
        leaves = zip(jax.tree.leaves(example), *(jax.tree.leaves(row[2]) for row in rows), strict=True)
        fields = [np.array(values, zero.dtype) for zero, *values in leaves]
        np.savez_compressed(file := io.BytesIO(), self.n_steps, [row[:2] for row in rows], *fields)
        return base64.b64encode(file.getvalue()).decode()

    def restore(self, text: str, example: Transition) -> None:
        """Take up what `as_text` gave."""
        n_steps, places, *fields = np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False).values()
        self.n_steps = int(n_steps)
        for (kind, seat), *leaves in zip(places.tolist(), *fields, strict=True):
            transition = jax.tree.unflatten(jax.tree.structure(example), leaves)
            if kind == _DECIDED:
                self.decided[seat] = transition
            else:
                (self.ready if kind == _READY else self.waiting.setdefault(seat, [])).append(transition)


class TeamCollector(Collector):
    """A row first shows the policy whose turn it is, and is then overwritten by a transition that is ready."""

    def __init__(
        self, config: EnvConfig, spec: Spec, actor: Actor, identities: Sequence[Identity], block: Packed
    ) -> None:
        super().__init__(config, spec, actor, identities, block)
        self._extras, example = spec.info_extras, example_transition(spec)
        self._example = example._replace(extras={name: example.extras[name] for name in self._extras})
        n_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(example)) * len(identities)
        self._threads = [Threads(min(_MOST_WAITING, _MOST_BYTES // n_bytes)) for _ in identities]
        self._memory = TeamMemory(actor, len(identities)) if actor.memory_size else None

    def step(self, actions: np.ndarray, memory: Any) -> None:
        each, row, episodes = np.array(actions).reshape(self._action_shape), self.filled, self.envs.episodes
        before = [(episode.obs, episode.raw) for episode in episodes]
        for index, outcome in enumerate(self.envs.step_or_restart(list(each))):
            (obs, raw), threads, column = before[index], self._threads[index], self._columns[index]
            threads.decided[Turn.of(raw)[AGENT]] = self._example._replace(obs=obs, action=each[index])
            for seat, reward, seen, terminated, truncated, info in Turn.of(outcome.raw).outcomes:
                extras = {name: np.reshape(info[str(own.info)], own.shape) for name, own in self._extras.items()}
                found = {"reward": reward, "next_obs": self.envs.encode(seen), "terminated": terminated}
                threads.answer(seat, terminated or truncated, **found, extras=extras)
            stored = threads.next()
            for name, value in zip(Transition._fields, stored or self._example, strict=True):
                put(getattr(column, name), row, value)
            column.extras[ACTIVE][row], column.episode[row] = bool(stored), outcome.summary or 0
            if self._memory:
                self._memory.keep(index, raw, np.asarray(memory).reshape(len(episodes), -1)[index])
        self.filled += 1
        self._put_observations()
        if self._memory:
            self._forget_ended(self._memory)
            self._put_memory([self._memory.recall(index, own.raw) for index, own in enumerate(episodes)])

    def _forget_ended(self, memory: TeamMemory) -> None:
        memory.memories[[not episode.length for episode in self.envs.episodes]] = 0

    def snapshot(self) -> list[dict[str, Any]]:
        snapshots = super().snapshot()
        for index, snapshot in enumerate(snapshots):
            snapshot["threads"] = self._threads[index].as_text(self._example)
            if self._memory:
                snapshot["memories"] = base64.b64encode(self._memory.memories[index].tobytes()).decode()
        return snapshots

    def resume(self, snapshots: Sequence[dict[str, Any]], replays: bool) -> bool:
        exact = super().resume(snapshots, replays)
        for index, (threads, snapshot) in enumerate(zip(self._threads, snapshots, strict=True)):
            threads.restore(snapshot["threads"], self._example)
            if not self.envs.episodes[index].length:  # Its episode may not have come back.
                threads.decided.clear()
                threads.cut()
            elif self._memory:
                self._memory.memories[index].flat = np.frombuffer(base64.b64decode(snapshot["memories"]), np.float32)
        return exact


def collector_for(spec: Spec) -> type[Collector]:
    """Return the kind of collector that suits those spaces."""
    return TeamCollector if spec.several else Collector
