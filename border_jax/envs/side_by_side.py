"""Several batches of envs as one, for a vector env that can only be made with its own number of envs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from border_jax.core.types import Observation
from border_jax.envs.protocol import HostEnvs


class SideBySide(HostEnvs):
    """Holds `count` batches of `size` envs each. A batch of which no env is asked for stands still."""

    def __init__(self, make: Callable[[], HostEnvs], count: int, size: int) -> None:
        self._size, self._batches = size, list[HostEnvs]()
        with ExitStack() as opened:
            for _ in range(count):
                self._batches.append(make())
                opened.callback(self._batches[-1].close)
            self._opened = opened.pop_all()
        first = self._batches[0]
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.max_episode_steps, self.autoreset = first.max_episode_steps, first.autoreset

    def _split(self, lanes: Sequence[int]) -> dict[int, list[int]]:
        """For each batch that is concerned, the lanes that lie in it."""
        split: dict[int, list[int]] = {}
        for lane in lanes:
            split.setdefault(lane // self._size, []).append(lane)
        return split

    def _call(self, method: str, lanes: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        given, results = dict(zip(lanes, arguments, strict=True)), dict[int, Any]()
        for index, own in self._split(lanes).items():
            batch = self._batches[index]
            batch.info_keys = self.info_keys
            answers = getattr(batch, method)([lane % self._size for lane in own], [given[lane] for lane in own])
            results.update(zip(own, answers, strict=True))
            if method == "step" and batch.autoreset == "same step":  # A batch may only find that out as it runs.
                self.autoreset = batch.autoreset
        return [results[lane] for lane in lanes]

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        return self._call("reset", lanes, seeds)

    def restart(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        return self._call("restart", lanes, seeds)

    def step(self, lanes: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        return self._call("step", lanes, actions)

    def cost_of_step(self, lanes: Sequence[int]) -> int:
        return sum(self._batches[index].cost_of_step(own) for index, own in self._split(lanes).items())

    def close(self) -> None:
        self._opened.close()
