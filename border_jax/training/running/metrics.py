"""Reading the device's sums: windows of metrics, and the first non-finite quantity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from border_jax.checkpoint.format import name_leaves
from border_jax.core.types import ENDED, LENGTH, PyTree
from border_jax.envs.mistakes import MISTAKES
from border_jax.errors import EnvError, NonFiniteError
from border_jax.record import Record
from border_jax.training.planning.plan import Plan
from border_jax.training.sources.base import Source
from border_jax.training.stepping.state import MetricSums
from border_jax.training.stepping.steps import MISTAKES_FROM, STEP_QUANTITIES

_BROKEN = "non_finite_ends"


class Metrics:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._layout = plan, plan.layout
        figures = plan.env.episode_figures if plan.env else ()
        self._updates = ("n_updates", *plan.steps.metric_names)
        self._episodes = ("n_episodes", *(f"episode_{name}" for name in ("return", "length", *figures)), _BROKEN)

    def sums(self, window: Mapping[str, Any] | None = None) -> MetricSums:
        """An empty sums, or the one that `window` gave."""
        shape = (len(self._layout.devices), len(self._layout.seeds))
        window = {_BROKEN: np.zeros(shape), **(window or {})}

        def sums(names: tuple[str, ...]) -> np.ndarray:
            # A window that lacks a series, after `info_keys` changed, would give it a false mean.
            known = all(name in window for name in names)
            return np.stack([window[name] if known else np.zeros(shape) for name in names], -1).astype(np.float32)

        arrays = (sums(self._updates), sums(self._episodes), np.zeros((*shape, 3), np.uint32))
        return MetricSums(*map(self._layout.scatter, arrays))

    def window(self, sums: MetricSums) -> dict[str, Any]:
        """The sums so far as JSON, by name, device and seed."""
        totals = np.concatenate([self._layout.gather(sums.updates), self._layout.gather(sums.episodes)], axis=-1)
        return dict(zip(self._updates + self._episodes, np.moveaxis(totals, -1, 0).tolist(), strict=True))

    def ended_episodes(self, sums: MetricSums) -> tuple[float, float]:
        """The number of episodes that have ended in the open window, and their steps, over all seeds."""
        totals = self._layout.gather(sums.episodes).sum((0, 1), np.float64)
        return float(totals[ENDED]), float(totals[LENGTH])

    def take(self, source: Source, env_steps: int) -> list[Record]:
        """End the window, and return each seed's means."""
        records = self.means(source.carry.sums, env_steps)
        source.restart_sums(self.sums())
        return records

    def means(self, window: MetricSums, env_steps: int) -> list[Record]:
        env_steps += self._plan.steps.act.earlier.env_steps
        records: list[Record] = [{} for _ in self._layout.seeds]
        for names, array in ((self._updates, window.updates), (self._episodes, window.episodes)):
            for record, (count, *sums) in zip(
                records, self._layout.gather(array).sum(0, np.float64).tolist(), strict=True
            ):
                if count:
                    record.update(
                        {
                            name: total / (1 if name == _BROKEN else count)
                            for name, total in zip(names[1:], sums, strict=True)
                        }
                    )
                if record.get(_BROKEN) == 0:
                    del record[_BROKEN]
        return [self._plan.learner.with_schedules(record, env_steps) for record in records]

    def raise_if_faulty(self, sums: MetricSums) -> None:
        faults = self._layout.gather(sums.fault)
        found = [
            (int(vector_steps), int(opt_steps), int(code), seed)
            for device in faults
            for seed, (code, vector_steps, opt_steps) in zip(self._layout.seeds, device, strict=True)
            if code
        ]
        if found:
            vector_steps, opt_steps, code, seed = min(found)
            env, env_steps = self._plan.env, vector_steps * self._plan.schedule.num_envs
            if env and code > MISTAKES_FROM:
                raise EnvError(f"{env.name} failed at env step {env_steps}: {MISTAKES[code - MISTAKES_FROM - 1]}")
            name = (*STEP_QUANTITIES, *self._updates[1:])[code - 1]
            raise non_finite(name, f"optimization step {opt_steps}, env step {env_steps} (seed {seed})")


def raise_if_not_finite(agent: PyTree, opt_steps: int) -> None:
    """A bad gradient shows in the weights one update before it shows in a loss."""
    for name, leaf in name_leaves(agent).items():
        if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
            raise non_finite(name.removeprefix("models."), f"optimization step {opt_steps}")


def non_finite(name: str, when: str) -> NonFiniteError:
    return NonFiniteError(f"{name} is NaN or infinite at {when}; nothing was saved from then on")
