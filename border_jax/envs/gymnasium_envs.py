"""`backend: gymnasium`: plain Gymnasium envs, in this process or each in one of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from border_jax.config import EnvConfig
from border_jax.core.types import Observation
from border_jax.envs.make import make_gymnasium_env
from border_jax.envs.masks import with_masks
from border_jax.envs.protocol import HostEnvs, used_parts
from border_jax.envs.wrapper_checks import drifting_wrapper
from border_jax.utils.processes import Worker, close_all


class GymnasiumEnvs(HostEnvs):
    """The results are lazy, so that an error comes with the env that raised it."""

    def __init__(self, config: EnvConfig, size: int) -> None:
        self._workers, self.envs = [], []
        try:
            for index in range(size):
                if config.subprocess:
                    self._workers.append(Worker(f"the process of env {index}", _serve, config))
                else:
                    self.envs.append(_make(config))
            described = [worker.receive() for worker in self._workers] or [_describe(self.envs[0])]
        except BaseException:
            self.close()  # Each may hold a licence.
            raise
        self.observation_space, self.action_space, self.max_episode_steps, self._drifting = described[0]

    def attribute(self, name: str) -> Any:
        return self.envs[0].get_wrapper_attr(name) if self.envs and self.envs[0].has_wrapper_attr(name) else None

    def drifting_wrapper(self) -> str | None:
        return self._drifting

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        if self._workers:
            return self._call("reset", env_indices, seeds)
        return (_reset(self.envs[index], seed) for index, seed in zip(env_indices, seeds, strict=True))

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        if self._workers:
            return self._call("step", env_indices, actions)
        return map(self._step_one, env_indices, actions)

    def _step_one(self, index: int, action: Any) -> tuple[Any, ...]:
        return self.envs[index].step(action)

    def _call(self, method: str, env_indices: Sequence[int], arguments: Sequence[Any]) -> Iterator[Any]:
        for index, argument in zip(env_indices, arguments, strict=True):
            self._workers[index].send((method, argument, self.info_keys))
        return (self._workers[index].receive() for index in env_indices)

    def close(self) -> None:
        close_all(self._workers)
        for env in self.envs:
            env.close()


def _make(config: EnvConfig) -> Any:
    return with_masks(make_gymnasium_env(config), config)


def _describe(env: Any) -> tuple[Any, ...]:
    limit = env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
    return env.observation_space, env.action_space, limit, drifting_wrapper(env)


def _reset(env: Any, seed: int) -> Observation:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise TypeError(f"reset returned {type(result).__name__}, not an observation and an info")
    return result[0]


def _serve(connection: Connection, config: EnvConfig) -> None:
    with closing(_make(config)) as env:
        connection.send(_describe(env))
        while True:
            method, argument, wanted = connection.recv()
            if method == "reset":
                connection.send(used_parts(_reset(env, argument), config))
                continue
            obs, *outcome, info = env.step(argument)
            # Whatever else an info holds may not pickle.
            info = {key: info[key] if key in wanted else None for key in info or ()}
            connection.send((used_parts(obs, config), *outcome, info))
