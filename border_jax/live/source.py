"""The source of a live run. In the learner's process, it follows the log and sends each new policy back."""

import json
import sqlite3
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from border_jax.core.types import Position, Step
from border_jax.datasets.live_log import CUT, END, Codec, Logged, select, tally
from border_jax.live.deciding import Published
from border_jax.live.streams import Placed, Streams
from border_jax.spaces.extra import TIMES_OUT, TRUE_STEP
from border_jax.training.planning.plan import Plan
from border_jax.training.running.metrics import raise_if_not_finite
from border_jax.training.sources.pushed import PushedSource
from border_jax.training.stepping.state import Carry

_ROWS_AT_A_TIME = 256
_SECONDS_BETWEEN_POLICIES = 0.05  # Each one takes a little time from the decisions.
_SECONDS_BETWEEN_LOOKS, _MOST_SECONDS_IDLE = 0.02, 1.0
# Transitions may wait for the rest of their episodes, until there are a quarter as many as have been stored.
_SHARE_THAT_MAY_WAIT, _FEWEST_WAITING, _MOST_WAITING = 0.25, 2_000, 20_000
_MOST_UNSAVED = 0.05  # Whoever waits for learning then finds a saved policy that lacks at most this share of it.


class LogSource(PushedSource):
    """It hears numbers, each of which asks to catch up with that transition, and None, which asks to stop.

    It sends `Published` policies, and each number back once it has got there.
    """

    exact = repeats = False  # The policy that decides depends on the clock.

    def __init__(self, plan: Plan, log: sqlite3.Connection, connection: Connection, needs_masks: bool) -> None:
        super().__init__(plan)
        self._log, self._connection, self._needs_masks, self._codec = log, connection, needs_masks, Codec(plan.spec)
        self._asked: deque[int] = deque()
        self._forced_for: int | None = None
        self._published_at, self._published = 0.0, Position(-1, -1)

    def start(self, carry: Carry, snapshot: Any = None, replays: bool = True) -> None:
        super().start(carry)
        snapshot, buffer = snapshot or {"read": 0, "streams": None, "waiting": []}, self.steps.replay
        self._streams = Streams(buffer.n_envs, buffer.length, snapshot["streams"])
        # After a power cut, the checkpoint may be ahead of the log.
        (n_finished,) = self._log.execute("SELECT coalesce(max(number), 0) FROM finished").fetchone()
        self._n_read, self._saved_opts = min(snapshot["read"], n_finished), self.position.opt_steps
        waiting = json.dumps(snapshot["waiting"])
        self._take(list(select(self._log, "WHERE number IN (SELECT value FROM json_each(?))", waiting)))
        self.wants_a_save = True  # The folder is a run before its first decision.

    def snapshot(self) -> Any:
        streams, waiting = self._streams.state()
        return {"read": self._n_read, "streams": streams, "waiting": waiting}

    def manifest(self) -> dict[str, Any]:
        return {"masks_are_unused": not (self._needs_masks or tally(self._log)["masked"])}

    def toward(self, event: int, size: int) -> Position:
        return Position(self.position.vector_steps, min(event, self.position.opt_steps + size))

    def advance(self, target: Position) -> None:
        """Do one thing: take updates that are owed, store what is new, or answer one who waits."""
        idle_until = time.monotonic() + _MOST_SECONDS_IDLE
        while self._listen():
            if time.monotonic() - self._published_at > _SECONDS_BETWEEN_POLICIES:
                self._publish()
            if self.opts_owed:
                return self.learn(min(self.opts_owed, target.opt_steps - self.position.opt_steps))
            if self._asked and self._asked[0] <= self._n_read:
                return self._answer()
            if new := list(
                select(self._log, "WHERE number > ? ORDER BY number LIMIT ?", self._n_read, _ROWS_AT_A_TIME)
            ):
                self._n_read = new[-1].number
                return self._take(new)
            if time.monotonic() > idle_until:
                self._save_if_stale()  # Whoever exports the policy in a pause then gets one that is up to date.
                return None
            self._connection.poll(_SECONDS_BETWEEN_LOOKS)
        return None

    def _listen(self) -> bool:
        """Take in what was asked, and return whether to go on."""
        while not self.wants_to_stop and self._connection.poll():
            if (number := self._connection.recv()) is None:
                self.wants_to_stop = True
            else:
                self._asked.append(number)
        return not self.wants_to_stop

    def _answer(self) -> None:
        """Take one more step towards answering the first who waits."""
        if self._forced_for != self._asked[0]:
            self._forced_for = self._asked[0]
            self._push_all(list(self._streams.force(0)))
        elif not self._save_if_stale():
            self._publish()
            self._connection.send(self._asked.popleft())

    def _save_if_stale(self) -> bool:
        """Ask for a save if the last one lacks too much of what was learned, and return whether it did."""
        if is_stale := self.position.opt_steps > (1 + _MOST_UNSAVED) * self._saved_opts:
            self.wants_a_save, self._saved_opts = True, self.position.opt_steps
        return is_stale

    def _publish(self) -> None:
        if self.position != self._published:
            policy = jax.device_get(self.plan.learner.latest_policy(self.carry.state.agent))
            raise_if_not_finite(policy, self.position.opt_steps)
            self._connection.send(Published(policy, self.position.vector_steps))
        self._published_at, self._published = time.monotonic(), self.position

    def _take(self, new: list[Logged]) -> None:
        placed = [own for logged in new for own in self._streams.add(logged)]
        may_wait = np.clip(_SHARE_THAT_MAY_WAIT * self.position.vector_steps, _FEWEST_WAITING, _MOST_WAITING)
        self._push_all([*placed, *self._streams.force(int(may_wait))])

    def _push_all(self, placed: list[Placed]) -> None:
        if not placed:
            return
        rows: Any = Logged._make(zip(*(own.logged for own in placed), strict=True))
        costs = [json.loads(cell or "{}") for cell in rows.costs]
        extras = {name: [own[extra.info] for own in costs] for name, extra in self.plan.spec.info_extras.items()}
        if TRUE_STEP in self.plan.spec.extras:
            extras |= {TRUE_STEP: [step + 1 for step in rows.step], TIMES_OUT: [own == CUT for own in rows.ending]}
        steps = Step(
            obs=self._codec.observations(rows.observation, rows.mask),
            action=self._codec.actions(rows.action),  # type: ignore[arg-type]
            reward=rows.reward,
            next_obs=self._codec.observations(rows.next_observation, rows.next_mask),
            terminated=[ending == END for ending in rows.ending],  # type: ignore[arg-type]
            first=[own.first for own in placed],  # type: ignore[arg-type]
            episode=list(map(_episode_figures, placed)),  # type: ignore[arg-type]
            extras=extras,
        )
        arrays = jax.tree.map(np.asarray, steps, is_leaf=lambda x: type(x) in (list, tuple))
        self.push(arrays, np.array([own.stream for own in placed]))


def _episode_figures(placed: Placed) -> tuple[float, float, float]:
    return (0, 0, 0) if placed.episode_return is None else (1, placed.episode_return, placed.logged.step + 1)
