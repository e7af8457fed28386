"""`backend: gymnasium`: plain Gymnasium envs, in this process or each in one of its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from border_jax.config import EnvConfig
from border_jax.core.types import Observation
from border_jax.envs.atari import LIFE_LOST
from border_jax.envs.make import make_gymnasium_env
from border_jax.envs.protocol import HostEnvs, used_parts
from border_jax.utils.processes import Worker, close_all


class GymnasiumEnvs(HostEnvs):
    """The results are lazy, so that an error comes with the lane that raised it."""

    def __init__(self, config: EnvConfig, size: int) -> None:
        if config.subprocess:
            self._workers = [Worker(f"the process of env {lane}", _serve, config) for lane in range(size)]
            self.envs = []
            self.observation_space, self.action_space = [worker.receive() for worker in self._workers][-1]
        else:
            self._workers, self.envs = [], [make_gymnasium_env(config) for _ in range(size)]
            self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        if self._workers:
            return self._call("reset", lanes, seeds)
        return (_reset(self.envs[lane], seed) for lane, seed in zip(lanes, seeds, strict=True))

    def step(self, lanes: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        if self._workers:
            return self._call("step", lanes, actions)
        return map(self._step_one, lanes, actions)

    def _step_one(self, lane: int, action: Any) -> tuple[Any, ...]:
        return self.envs[lane].step(action)

    def _call(self, method: str, lanes: Sequence[int], arguments: Sequence[Any]) -> Iterator[Any]:
        for lane, argument in zip(lanes, arguments, strict=True):
            self._workers[lane].send((method, argument))
        return (self._workers[lane].receive() for lane in lanes)

    def close(self) -> None:
        close_all(self._workers)
        for env in self.envs:
            env.close()


def _reset(env: Any, seed: int) -> Observation:
    obs, _ = env.reset(seed=seed)
    return obs


def _serve(connection: Connection, config: EnvConfig) -> None:
    wanted = {*config.info_keys, LIFE_LOST}
    with closing(make_gymnasium_env(config)) as env:
        connection.send((env.observation_space, env.action_space))
        while True:
            method, argument = connection.recv()
            if method == "reset":
                connection.send(used_parts(_reset(env, argument), config.obs_keys))
                continue
            obs, *outcome, info = env.step(argument)
            # Whatever else an info holds may not pickle.
            info = {key: info[key] if key in wanted else None for key in info or ()}
            connection.send((used_parts(obs, config.obs_keys), *outcome, info))
