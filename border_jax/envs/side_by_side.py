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

    def _split(self, env_indices: Sequence[int]) -> dict[int, list[int]]:
        """For each batch that is concerned, the envs that lie in it."""
        split: dict[int, list[int]] = {}
        for env_index in env_indices:
            split.setdefault(env_index // self._size, []).append(env_index)
        return split

    def _call(self, method: str, env_indices: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        given, results = dict(zip(env_indices, arguments, strict=True)), dict[int, Any]()
        for index, own in self._split(env_indices).items():
            batch = self._batches[index]
            batch.info_keys = self.info_keys
            answers = getattr(batch, method)(
                [env_index % self._size for env_index in own], [given[env_index] for env_index in own]
            )
            results.update(zip(own, answers, strict=True))
            if method == "step" and batch.autoreset == "same step":  # A batch may only find that out as it runs.
                self.autoreset = batch.autoreset
        return [results[env_index] for env_index in env_indices]

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        return self._call("reset", env_indices, seeds)

    def restart(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        return self._call("restart", env_indices, seeds)

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        return self._call("step", env_indices, actions)

    def cost_of_step(self, env_indices: Sequence[int]) -> int:
        return sum(self._batches[index].cost_of_step(own) for index, own in self._split(env_indices).items())

    def close(self) -> None:
        self._opened.close()
