"""Writing the live log. Each call is one transaction, so a kill or a full disk leaves all of it or none."""

import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from border_jax.datasets.live_log import CUT, END, LOG, LOG_VERSION, SCHEMA, as_json, explained, tally
from border_jax.errors import Conflict, LimitReached, UnknownId
from border_jax.judging.live_comparison import Comparison
from border_jax.live import inputs
from border_jax.live.deciding import LEARNER, Decision, History
from border_jax.live.inputs import Seen
from border_jax.spaces import Spec
from border_jax.utils.files import replacing

# A power cut may lose the last decisions. Their ids are then not used again, or a reward could reach the wrong one.
_IDS_SKIPPED_AFTER_A_CRASH = 1_000_000
_PAGE_BYTES = 1_024  # A commit writes each page that it touches whole.
_LONGEST_WAL = 50_000  # This many pages may gather in the write-ahead log.
_REWARD = ""  # An episode's totals have its return under this name, beside its costs.
_TIMEOUTS_AT_A_TIME = 20  # Decisions wait while these are written.


def create_log(folder: Path, spec: Spec) -> None:
    """Write an empty log, which appears whole or not at all."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as log, replacing(folder / LOG) as file:
        log.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        log.executescript(f"{SCHEMA} INSERT INTO tally DEFAULT VALUES; PRAGMA user_version = {LOG_VERSION};")
        log.execute("INSERT INTO spaces VALUES (?)", [json.dumps(spec.to_dict())])
        file.write(log.serialize())


class Journal:
    """Holds the log open for writing. All that is open or counted lies there, so memory does not grow with it."""

    def __init__(self, folder: Path, fixed_share: float | None, limits: Mapping[str, float]) -> None:
        self._folder, self._fixed_share, self._limits = folder, fixed_share, limits
        self.lock = threading.RLock()
        with explained(folder):
            self._log, self._flusher = self._connect(), self._connect()
            self._log.row_factory = sqlite3.Row
        self._counts: dict[str, Any] = {}
        with self.transaction():
            self._counts["next_id"] += _IDS_SKIPPED_AFTER_A_CRASH * self._counts["in_use"]
            self._counts["in_use"] = 1

    def _connect(self) -> sqlite3.Connection:
        log = sqlite3.connect(self._folder / LOG, isolation_level=None, check_same_thread=False)
        # A commit is then safe from a kill without waiting for the disk, which `flush` does for it.
        log.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;")
        return log

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the calls inside one change of the log."""
        with self.lock, explained(self._folder):
            self._log.execute("BEGIN IMMEDIATE")
            try:
                self._counts = (before := tally(self._log)).copy()
                yield
                if changed := {name: value for name, value in self._counts.items() if value != before[name]}:
                    self._log.execute(f"UPDATE tally SET {', '.join(f'{name} = :{name}' for name in changed)}", changed)
                self._log.execute("COMMIT")
            finally:
                self._log.rollback()

    def counts(self) -> dict[str, Any]:
        """Return the counts as they are committed, and the number of transitions that are `finished`."""
        with self.lock, explained(self._folder):
            (finished,) = self._log.execute("SELECT coalesce(max(number), 0) FROM finished").fetchone()
            return tally(self._log) | {"finished": finished}

    def share(self, comparison: str | None) -> float:
        """Return the share of new episodes that the learner gets."""
        return Comparison.from_json(comparison).earned if self._fixed_share is None else self._fixed_share

    def flush(self) -> None:
        """Put what was committed on the disk itself. Decisions go on meanwhile."""
        with explained(self._folder):
            _, n_pages, _ = self._flusher.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if n_pages > _LONGEST_WAL:
                # SQLite starts that file afresh only if nothing was written during a checkpoint.
                self._flusher.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                with self.lock:
                    self._flusher.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        """Mark the log as closed in order."""
        with self.lock, closing(self._log), closing(self._flusher), self.transaction():
            self._counts["in_use"] = 0

    # All that follows needs a transaction.

    def next_decision(self, name: str | None) -> tuple[int, float, History | None]:
        """Return the next id, the share that its episode has, and that episode's history if it has begun."""
        counts, episode = self._counts, self._open_episode(name)
        if counts["open_decisions"] >= inputs.MOST_OPEN_DECISIONS:
            problem = f"{inputs.MOST_OPEN_DECISIONS:,} decisions wait for their rewards, which is the limit"
            raise LimitReached(f"{problem}; send those, or set reward_timeout")
        if not episode:
            if name and counts["open_episodes"] >= inputs.MOST_OPEN_EPISODES:
                raise LimitReached(f"{inputs.MOST_OPEN_EPISODES:,} are open, which is the limit; end some", "episode")
            return counts["next_id"], self.share(counts["comparison"]), None
        first, last = self._decision(episode["id"]), self._decision(episode["last_decision"])
        memory = episode["memory"] and np.frombuffer(episode["memory"], "<f4")[None]
        done = last["override"] or last["action"]
        history = History(first["decided_by"], episode["belief"], last["step"] + 1, memory, done, last["reward"] or 0.0)
        return counts["next_id"], first["share"], history

    def add_decision(self, decision: Decision, seen: Seen, name: str | None, share: float, after: History) -> None:
        """Write a decision, which also tells what followed its episode's last one."""
        counts, episode = self._counts, self._open_episode(name)
        last = episode and self._decision(episode["last_decision"])
        place = (episode["id"], last["step"] + 1) if episode and last else (name and decision.id, 0)
        chosen = as_json(decision.action), decision.probability
        self._log.execute(
            "INSERT INTO decisions (id, time, episode, step, decided_by, share, observation, mask, row, action, "
            "probability) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (decision.id, time.time(), *place, decision.decided_by, share, *seen[1:], *chosen),
        )
        memory = None if after.memory is None else after.memory.astype("<f4").tobytes()
        if episode and last:
            self._log.execute("UPDATE decisions SET next = ? WHERE id = ?", (decision.id, last["id"]))
            self._log.execute(
                "UPDATE episodes SET last_decision = ?, unrewarded = unrewarded + 1, belief = ?, memory = ? "
                "WHERE id = ?",
                (decision.id, after.belief, memory, episode["id"]),
            )
            self._finish_if(last["reward"] is not None, last["id"])
        elif name:
            self._log.execute(
                "INSERT INTO episodes (id, name, last_decision, unrewarded, totals, belief, memory) "
                "VALUES (?, ?, ?, 1, '{}', ?, ?)",
                (decision.id, name, decision.id, after.belief, memory),
            )
            counts["open_episodes"] += 1
        counts["masked"] |= seen.mask is not None
        for key in ("next_id", "decisions", "open_decisions"):
            counts[key] += 1

    def add_reward(self, decision_id: int, value: float, done: str | None, costs: dict[str, float]) -> None:
        """Write a decision's reward, unless it has that already. `done` is the action that was really taken."""
        decision = self._decision(decision_id)
        override, costs_cell = None if done == decision["action"] else done, as_json(costs) if costs else None
        if decision["reward"] is None and not decision["timed_out"]:
            self._close(decision, value, override, costs)
        elif decision["timed_out"] and ((value, override) != (decision["reward"], None) or any(costs.values())):
            raise Conflict(f"decision {decision_id} has passed its reward_timeout, so this reward comes too late", "id")
        elif not decision["timed_out"]:
            earlier = {"value": decision["reward"], "action": decision["override"], "costs": decision["costs"]}
            for (key, was), now in zip(earlier.items(), (value, override, costs_cell), strict=True):
                if was != now:
                    raise Conflict(f"decision {decision_id} has been rewarded before, and then it was {was}", key)

    def mask_of(self, decision_id: int) -> bytes | None:
        """Return the mask that a decision had."""
        return self._decision(decision_id)["mask"]

    def end_episode(self, name: str, seen: Seen | None) -> None:
        """End an episode, or cut it off at that observation. One that has ended in the same way stays as it is."""
        episode, ending = self._latest_episode(name), CUT if seen else END
        if not episode:
            raise UnknownId(f"{name!r} has had no decision", "episode")
        if episode["ending"]:
            if (episode["ending"], episode["observation"]) != (ending, seen and seen.observation):
                raise Conflict(f"{name!r} has ended before, in another way", "episode")
            return
        self._log.execute(
            "UPDATE episodes SET ending = ?, memory = NULL, observation = ?, mask = ?, row = ? WHERE id = ?",
            (ending, *(seen[1:] if seen else [None] * 3), episode["id"]),
        )
        self._counts["open_episodes"] -= 1
        last = self._decision(episode["last_decision"])
        self._finish_if(last["reward"] is not None, last["id"])
        if not episode["unrewarded"]:
            self._compare(self._decision(episode["id"]), last["step"] + 1, json.loads(episode["totals"]))

    def time_out(self, before: float, default: float | None) -> bool:
        """Close some open decisions from before that time, with the `default` reward if there is one.

        Returns whether more may be due.
        """
        query = "SELECT * FROM decisions WHERE id > ? ORDER BY id LIMIT ?"
        oldest = self._log.execute(query, (self._counts["checked_for_timeouts"], _TIMEOUTS_AT_A_TIME)).fetchall()
        for decision in oldest:
            if decision["time"] > before:
                return False
            self._counts["checked_for_timeouts"] = decision["id"]
            if decision["reward"] is None:
                self._log.execute("UPDATE decisions SET timed_out = 1 WHERE id = ?", [decision["id"]])
                self._counts["timed_out"] += 1
                if default is None:
                    self._counts["open_decisions"] -= 1
                else:
                    self._close(decision, default, None, dict.fromkeys(self._limits, 0.0))
        return len(oldest) == _TIMEOUTS_AT_A_TIME

    def _close(self, decision: sqlite3.Row, value: float, override: str | None, costs: dict[str, float]) -> None:
        self._log.execute(
            "UPDATE decisions SET reward = ?, override = ?, costs = ? WHERE id = ?",
            (value, override, as_json(costs) if costs else None, decision["id"]),
        )
        counts, totals = self._counts, Counter({name: costs[name] for name in self._limits} | {_REWARD: value})
        counts["rewarded"], counts["open_decisions"] = counts["rewarded"] + 1, counts["open_decisions"] - 1
        counts["overridden"] += override is not None
        if decision["episode"] is None:
            self._finish_if(True, decision["id"])
            self._compare(decision, 1, dict(totals))
            return
        episode = self._log.execute("SELECT * FROM episodes WHERE id = ?", [decision["episode"]]).fetchone()
        totals.update(json.loads(episode["totals"]))
        self._log.execute(
            "UPDATE episodes SET unrewarded = unrewarded - 1, totals = ? WHERE id = ?",
            (json.dumps(totals), episode["id"]),
        )
        self._finish_if(decision["next"] or episode["ending"], decision["id"])
        if episode["ending"] and episode["unrewarded"] == 1:
            n_steps = self._decision(episode["last_decision"])["step"] + 1
            self._compare(self._decision(episode["id"]), n_steps, dict(totals))

    def _finish_if(self, is_whole: Any, decision_id: int) -> None:
        """A decision is a transition once it has both its reward and what followed it. The learner reads those."""
        if is_whole:
            self._log.execute("INSERT INTO finished (decision) VALUES (?)", [decision_id])

    def _compare(self, first: sqlite3.Row, n_steps: int, totals: dict[str, float]) -> None:
        """Count an episode that has ended and has all its rewards, if it was given out under the present share."""
        share = first["share"]
        if not 0 < share < 1:
            return
        comparison = Comparison.from_json(self._counts["comparison"])
        if share == (self._fixed_share or comparison.earned):
            comparison.side(first["decided_by"] == LEARNER, share).add(totals.pop(_REWARD), n_steps, totals)
            comparison.conclude(self._limits)
            self._counts["comparison"] = comparison.as_json()

    def _decision(self, decision_id: int) -> sqlite3.Row:
        query, is_valid = "SELECT * FROM decisions WHERE id = ?", 0 < decision_id < 2**63
        if not (is_valid and (decision := self._log.execute(query, [decision_id]).fetchone())):
            raise UnknownId(f"no decision has the id {decision_id}", "id")
        return decision

    def _latest_episode(self, name: str) -> sqlite3.Row | None:
        return self._log.execute("SELECT * FROM episodes WHERE name = ? ORDER BY id DESC LIMIT 1", [name]).fetchone()

    def _open_episode(self, name: str | None) -> sqlite3.Row | None:
        episode = self._latest_episode(name) if name else None
        return episode if episode and not episode["ending"] else None
