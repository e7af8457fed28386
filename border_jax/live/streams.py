"""Putting transitions that finish in any order back into the order of their episodes, as replay needs them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from border_jax.datasets.live_log import Logged

N_STREAMS, SHORTEST_STREAM = 16, 1_000  # A small replay has fewer streams.


class Placed(NamedTuple):
    """A transition with its place in replay."""

    logged: Logged
    stream: int
    first: bool  # Whether it does not follow the last transition of that stream.
    episode_return: float | None  # An episode's last step has this, if the whole episode came in one piece.


@dataclass
class _Stream:
    episode: int | None = None  # It is None unless the stream ends in the middle of an episode.
    next_step: int = 0
    length: int = 0  # So many steps of that episode lie here in one piece, and they earned `total`.
    total: float = 0.0
    used_at: int = 0


class Streams:
    """An open episode holds a stream, and goes into it as its transitions come. One that finds none waits to be whole.

    Replay takes a break in an episode for a timeout, which is true to the values but hides what came before from a
    memory. So an episode is broken only by `force`, or where it would overwrite its own start.
    """

    def __init__(self, n_streams: int, length: int, stored: Any = None) -> None:
        self._streams = [_Stream(**own) for own in stored] if stored else [_Stream() for _ in range(n_streams)]
        self._length, self._clock = length, max(stream.used_at for stream in self._streams)
        self._waiting: dict[int, dict[int, Logged]] = {}  # By episode, then by step.
        self._last_steps: dict[int, int] = {}
        self.n_waiting = 0

    def state(self) -> tuple[list[Any], list[int]]:
        """Return what `stored` takes, and the numbers of the transitions that then have to be added again."""
        numbers = sorted(logged.number for steps in self._waiting.values() for logged in steps.values())
        return list(map(asdict, self._streams)), numbers

    def add(self, logged: Logged) -> Iterator[Placed]:
        """Take one more transition, and yield those that can now go into replay."""
        steps = self._waiting.setdefault(logged.episode, {})
        steps[logged.step], self.n_waiting = logged, self.n_waiting + 1
        if logged.ending:
            self._last_steps[logged.episode] = logged.step
        held, free = self._held_by(logged.episode), sum(stream.episode is None for stream in self._streams)
        is_whole = len(steps) - 1 == self._last_steps.get(logged.episode)
        if held is not None or is_whole or (0 in steps and free > 1):  # One stream stays free for whole episodes.
            step = 0 if held is None else self._streams[held].next_step
            while step in steps:
                yield self._place(steps[step])
                step += 1

    def force(self, most_waiting: int) -> Iterator[Placed]:
        """Yield the transitions of the episodes that have waited longest, until at most so many wait."""
        while self.n_waiting > most_waiting:
            steps = next(iter(self._waiting.values()))
            yield from map(self._place, [steps[step] for step in sorted(steps)])

    def _held_by(self, episode: int) -> int | None:
        return next((index for index, stream in enumerate(self._streams) if stream.episode == episode), None)

    def _place(self, logged: Logged) -> Placed:
        index = self._held_by(logged.episode)
        # A late reward fills a gap that was passed over, and must not break the rest of its episode again.
        is_late = index is not None and logged.step < self._streams[index].next_step
        if index is not None and self._streams[index].length == self._length:
            self._streams[index].episode, index = None, None
        if index is None or is_late:
            index = min(range(len(self._streams)), key=self._order_of_use)
        stream = self._streams[index]
        if first := (stream.episode, stream.next_step) != (logged.episode, logged.step):
            stream.length, stream.total = 0, 0.0
        self._clock += 1
        stream.episode = None if logged.ending or is_late else logged.episode
        stream.next_step, stream.used_at = logged.step + 1, self._clock
        stream.length, stream.total = stream.length + 1, stream.total + logged.reward
        self._forget(logged)
        is_whole = logged.ending and stream.length == stream.next_step
        return Placed(logged, index, first, stream.total if is_whole else None)

    def _order_of_use(self, index: int) -> tuple[bool, int]:
        """A free stream comes first, and of those the one that has rested longest, so that all fill alike."""
        return self._streams[index].episode is not None, self._streams[index].used_at

    def _forget(self, logged: Logged) -> None:
        del self._waiting[logged.episode][logged.step]
        self.n_waiting -= 1
        if not self._waiting[logged.episode]:
            del self._waiting[logged.episode]
            self._last_steps.pop(logged.episode, None)
