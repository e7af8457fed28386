"""A few steps of a host env, before any training is spent on it."""

import logging
import math
import random
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any

import jax
import numpy as np

from border_jax.config import EnvConfig
from border_jax.envs import global_generators
from border_jax.envs.host_episodes import HOW_TO_REPEAT, HostEpisodes, Outcome
from border_jax.envs.step_count import OutOfSteps, StepCount
from border_jax.errors import ConfigError, EnvError
from border_jax.spaces import Masked, Spec

logger = logging.getLogger(__name__)

_EPISODES, _STEPS = 3, 5  # BipedalWalker carries state over only from its third reset on
_SECONDS = 2.0  # If the check takes longer, it is cut short.
_LONGEST_TRACE, _TRACE_SECONDS, _ROUNDS_TO_BE_SURE = 2_000, 0.25, 6
_KNOWN_APART = ("gymnasium.envs.", "ale_py.", "gymnasium_robotics.")
_IDENTITY = (0,)
_ONE_ONLY = "If there can be only one, set env.single_instance: true"


@dataclass
class Trial:
    """What a few steps showed of an env."""

    outcomes: list[Outcome] = field(default_factory=list)
    comes_back: bool = True  # Whether a seed and the same actions led to the same place again.
    drawn_from: list[str] = field(default_factory=list)  # The global generators that it used.

    @property
    def repeats(self) -> bool:
        return self.comes_back and not self.drawn_from


def try_env(
    config: EnvConfig,
    spec: Spec,
    second: EnvConfig | None,
    resumes: bool,
    steps: StepCount | None = None,
    longest_trace: int = _LONGEST_TRACE,
) -> Trial:
    """Play a few steps, and refuse an env that would give wrong results.

    `second` will exist beside it, and the two are watched for up to `longest_trace` steps. If the run `resumes`
    through this env, a resume is rehearsed. The trial ends early when it reaches the limit of `steps`.
    """
    reuses = config.subprocess or config.single_instance  # Another would be dear, or impossible.
    trial, steps = Trial(), steps or StepCount()
    with global_generators.preserved(), suppress(OutOfSteps):
        with closing(HostEpisodes(config, spec, 1, steps)) as first:
            deadline, before = time.monotonic() + _SECONDS, global_generators.current_states()
            trial.outcomes += _play(first, spec, 0, deadline)
            for number in range(1, _EPISODES if resumes else 1):
                trial.outcomes += _play(first, spec, number, deadline) if time.monotonic() < deadline else []
            after = global_generators.current_states()
            trial.drawn_from = [name for name, state in before.items() if state != after[name]]
            snapshot = first.snapshot()
            if second:
                _try_second(first, second, spec, deadline, min(max(longest_trace, _STEPS), _LONGEST_TRACE))
            trial.comes_back = not (resumes and reuses and first.replay([_IDENTITY], snapshot, may_end=True))
        if resumes and not reuses:
            with closing(HostEpisodes(config, spec, 1, steps)) as fresh:
                trial.comes_back = not fresh.replay([_IDENTITY], snapshot, may_end=True)
    if trial.drawn_from:
        logger.warning(
            "%s uses the global %s, so a resume is not exact: %s.",
            *(config.name, " and ".join(trial.drawn_from), HOW_TO_REPEAT),
        )
    elif not trial.comes_back:
        logger.warning(
            "%s does not repeat from its seed and actions, so a resume will not be exact: %s. No state may outlive "
            "a reset.",
            *(config.name, HOW_TO_REPEAT),
        )
    return trial


def steps_without_an_end(config: EnvConfig, spec: Spec, most_steps: int) -> int | None:
    """Play one episode at random, for two seconds at most. Returns its length so far, or None if it ended."""
    with global_generators.preserved(), closing(HostEpisodes(config, spec, 1)) as envs:
        deadline = math.inf  # The first step may have to compile.
        for outcome in islice(_random_episode(envs, spec, 0), most_steps):
            if outcome.summary:
                return None
            if time.monotonic() > (deadline := min(deadline, time.monotonic() + _SECONDS)):
                break
        return envs.episodes[0].length


def _play(envs: HostEpisodes, spec: Spec, number: int, deadline: float) -> list[Outcome]:
    outcomes = []
    for outcome in _random_episode(envs, spec, number):
        outcomes.append(outcome)
        if len(outcomes) == _STEPS or time.monotonic() > deadline:
            break
    return outcomes


def _random_episode(envs: HostEpisodes, spec: Spec, number: int) -> Iterator[Outcome]:
    envs.begin([0], [_IDENTITY], [number])
    rng, example = np.random.default_rng(number), spec.action.zeros()
    while True:
        mask = spec.observation.without_mask(envs.episodes[0].obs)[1]
        action = spec.action.legal_from_uniform(rng.random(example.shape), mask)
        (outcome,) = envs.step([0], np.asarray(action, example.dtype)[None])
        yield outcome
        if outcome.summary:
            return


def _try_second(first: HostEpisodes, config: EnvConfig, spec: Spec, deadline: float, longest_trace: int) -> None:
    try:
        with closing(HostEpisodes(config, spec, 1, first.count)) as second:
            same = (own := first.envs.attribute("unwrapped")) is not None and own is second.envs.attribute("unwrapped")
            _play(second, spec, 0, deadline=0)
            known = type(own).__module__.startswith(_KNOWN_APART)
            shared = not (same or known) and _disturbs(first, second, spec, deadline, longest_trace)
    except (EnvError, ConfigError) as error:
        raise type(error)(f"{error}\nThat was a second env, such as evaluation needs. {_ONE_ONLY}") from error
    if same or shared:
        problem = "returns the same object each time" if same else "has instances that change each other's episodes"
        raise ConfigError(
            f"{config.name} {problem}, but training and evaluation each step their own. "
            f"Give each a simulator of its own. {_ONE_ONLY}",
            "env.entry_point" if same else "env",
        )


def _disturbs(first: HostEpisodes, second: HostEpisodes, spec: Spec, deadline: float, longest_trace: int) -> bool:
    """Whether an episode of the first is the same whenever it plays alone, and never when the second plays too."""

    def trace(length: int, disturbed: bool, until: float = math.inf) -> list[tuple[Any, ...]]:
        np.random.seed(0)
        random.seed(0)
        steps, others = [], (outcome for number in count(1) for outcome in _random_episode(second, spec, number))
        for outcome in _random_episode(first, spec, 0):
            seen = b"".join(part.tobytes() for part in jax.tree.leaves(outcome.next_obs))
            steps.append((zlib.crc32(seen), outcome.reward, bool(outcome.summary)))
            if len(steps) == length or (len(steps) > 1 and time.monotonic() > until):
                break
            if disturbed:
                with global_generators.preserved():
                    # Once is not enough, since a shared counter that it resets could look the same.
                    next(others), next(others)
        return steps

    alone = trace(longest_trace, False, min(deadline, time.monotonic() + _TRACE_SECONDS))
    suspects = set(range(3))  # An env may have noise in one of them that no seed reaches.
    for turn in range(2 * _ROUNDS_TO_BE_SURE):
        again = trace(len(alone), disturbed := turn % 2 == 0)
        suspects = {at for at in suspects if disturbed == ([x[at] for x in again] != [x[at] for x in alone])}
        if not suspects:
            return False
    return True


def with_offsets(config: EnvConfig, spec: Spec, steps: StepCount) -> Spec:
    """Return the spec with an offset for each feature of 64 bits that lies far from zero.

    It takes a few steps of a few episodes to see how much they vary.
    """
    seen: list[list[Any]] = []
    with global_generators.preserved(), closing(HostEpisodes(config, spec, 1, steps)) as envs, suppress(OutOfSteps):
        for outcome in (x for number in range(_EPISODES) for x in islice(_random_episode(envs, spec, number), 2)):
            raw = outcome.raw.observation if isinstance(outcome.raw, Masked) else outcome.raw
            seen.append([np.array(part.pick(raw)) for part in spec.observation.fields])
    if not seen:
        return spec
    pairs = zip(spec.observation.fields, map(np.array, zip(*seen, strict=True)), strict=True)
    fields = tuple(part.around(values) if values.itemsize > 4 else part for part, values in pairs)
    return replace(spec, observation=replace(spec.observation, fields=fields))
