"""Several host lanes, in this process or each in one of its own."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from border_jax.config import EnvConfig
from border_jax.envs.host_lane import HostLane
from border_jax.spaces import Spec
from border_jax.utils.processes import Worker, close_all


class LocalPool:
    def __init__(self, config: EnvConfig, spec: Spec, size: int) -> None:
        self._lanes = [HostLane(config, spec) for _ in range(size)]

    def call(self, method: Any, lanes: Sequence[int], *arguments: Iterable[Any]) -> list[Any]:
        """A method of `HostLane` on each of those lanes, with arguments as for `map`."""
        return list(map(method, [self._lanes[lane] for lane in lanes], *arguments))

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()


class ProcessPool:
    def __init__(self, config: EnvConfig, spec: Spec, size: int) -> None:
        self._workers = [Worker(f"the process of env {lane}", _serve, config, spec) for lane in range(size)]

    def call(self, method: Any, lanes: Sequence[int], *arguments: Iterable[Any]) -> list[Any]:
        for lane, *own in zip(lanes, *arguments, strict=True):
            self._workers[lane].send((method, own))
        return [self._workers[lane].receive() for lane in lanes]

    def close(self) -> None:
        close_all(self._workers)


Pool = LocalPool | ProcessPool


def make_pool(config: EnvConfig, spec: Spec, size: int) -> Pool:
    return (ProcessPool if config.subprocess else LocalPool)(config, spec, size)


def _serve(connection: Connection, config: EnvConfig, spec: Spec) -> None:
    with closing(HostLane(config, spec)) as lane:
        while True:
            method, arguments = connection.recv()
            connection.send(method(lane, *arguments))
