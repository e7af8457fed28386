"""`step_timeout`: host envs live on a thread of their own, so that a call that hangs can be left behind."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

from border_jax.envs.protocol import HostEnvs
from border_jax.errors import EnvTimeout

# After a hang it gets this long, which is more than a process of an env gets before it is killed.
_SECONDS_TO_CLOSE = 7.0


class _Caller:
    """Runs calls on a thread. An executor's threads would keep the process from ending."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="env", daemon=True).start()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        self._jobs.put((function, result := Future()))  # type: ignore[var-annotated]
        return result

    def _serve(self) -> None:
        for function, result in iter(self._jobs.get, None):
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

    def close(self) -> None:
        self._jobs.put(None)


class Timed:
    """Stands for the `HostEnvs` that `make` returns. Making them may take any time."""

    def __init__(self, make: Callable[[], HostEnvs], seconds: float) -> None:
        self._caller, self._seconds = _Caller(), seconds
        self._last = self._caller.submit(make)
        try:
            self.envs = self._last.result()
        except BaseException:
            self._caller.close()
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs, name)

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterator[Any]:
        return self._each(env_indices, lambda: self.envs.reset(env_indices, seeds))

    def restart(self, env_indices: Sequence[int], seeds: Sequence[int]) -> Iterator[Any]:
        return self._each(env_indices, lambda: self.envs.restart(env_indices, seeds))

    def step(self, env_indices: Sequence[int], actions: Sequence[Any]) -> Iterator[Any]:
        return self._each(env_indices, lambda: self.envs.step(env_indices, actions))

    def _each(self, env_indices: Sequence[int], call: Callable[[], Iterable[Any]]) -> Iterator[Any]:
        """Results may be lazy, and then each env has the whole time."""
        results = iter(self._in_time(call))
        return (self._in_time(results.__next__) for _ in env_indices)

    def _in_time(self, function: Callable[[], Any]) -> Any:
        self._last = self._caller.submit(function)
        if not wait([self._last], self._seconds).done:
            raise EnvTimeout(f"it did not return within env.step_timeout ({self._seconds:g} s)")
        return self._last.result()

    def close(self) -> None:
        hangs = not self._last.done()
        closer = _Caller() if hangs else self._caller
        closed = closer.submit(self.envs.close)
        for caller in {closer, self._caller}:
            caller.close()
        if hangs:
            wait([closed], _SECONDS_TO_CLOSE)
        else:
            closed.result()
