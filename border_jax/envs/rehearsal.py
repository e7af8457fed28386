"""A few steps of a host env, before any training is spent on it."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from border_jax.config import EnvConfig
from border_jax.envs.host_episodes import HOW_TO_REPEAT, HostEpisodes, Outcome
from border_jax.errors import ConfigError, EnvError
from border_jax.spaces import Spec

logger = logging.getLogger(__name__)

_EPISODES, _STEPS = 3, 5  # BipedalWalker carries state over only from its third reset on
_SECONDS = 2.0  # after which a slow env is spared the rest
_IDENTITY = (0,)
_ONE_ONLY = "If there can be only one, set env.single_instance: true"


def rehearse(config: EnvConfig, spec: Spec, second: EnvConfig | None, resumes: bool) -> list[Outcome]:
    """`second` will exist beside it. If the run `resumes` through this env, see whether it comes back to a place."""
    reuses = config.subprocess or config.single_instance  # another would be dear, or impossible
    with _global_generators_kept():
        with closing(HostEpisodes(config, spec, 1)) as first:
            deadline, before = time.monotonic() + _SECONDS, _global_states()
            outcomes = _play(first, spec, 0, deadline)
            for number in range(1, _EPISODES if resumes else 1):
                outcomes += _play(first, spec, number, deadline) if time.monotonic() < deadline else []
            drawn_from = [name for name, state in _global_states().items() if state != before[name]]
            snapshot = first.snapshot()
            if second:
                _try_second(first, second, spec)
            repeats = not (resumes and reuses) or _comes_back(first, snapshot)
        if resumes and not reuses:
            with closing(HostEpisodes(config, spec, 1)) as fresh:
                repeats = _comes_back(fresh, snapshot)
    if drawn_from:
        logger.warning(
            "%s uses the global %s, so evaluations change what it trains on, and a resume is not exact: %s.",
            *(config.name, " and ".join(drawn_from), HOW_TO_REPEAT),
        )
    elif not repeats:
        logger.warning(
            "%s does not repeat from its seed and actions, so a resume will not be exact: %s. No state may outlive "
            "a reset.",
            *(config.name, HOW_TO_REPEAT),
        )
    return outcomes


def _play(envs: HostEpisodes, spec: Spec, number: int, deadline: float) -> list[Outcome]:
    envs.begin([0], [_IDENTITY], [number])
    rng, outcomes = np.random.default_rng(number), []
    while True:
        draws, mask = (
            rng.random((1, *spec.action.zeros().shape)),
            spec.observation.without_mask(envs.episodes[0].obs)[1],
        )
        action = spec.action.from_uniform(draws) if mask is None else spec.choices.legal_from_uniform(draws, mask[None])
        outcomes += envs.step([0], action.astype(spec.action.zeros().dtype))
        if outcomes[-1].summary or len(outcomes) == _STEPS or time.monotonic() > deadline:
            return outcomes


def _comes_back(envs: HostEpisodes, snapshot: list[dict[str, Any]]) -> bool:
    envs.replay([_IDENTITY], snapshot)
    return envs.snapshot() == snapshot


def _try_second(first: HostEpisodes, config: EnvConfig, spec: Spec) -> None:
    try:
        with closing(HostEpisodes(config, spec, 1)) as second:
            same = (own := first.envs.attribute("unwrapped")) is not None and own is second.envs.attribute("unwrapped")
            _play(second, spec, 0, deadline=0)
    except (EnvError, ConfigError) as error:
        raise type(error)(f"{error}\nThat was a second env, such as evaluation needs. {_ONE_ONLY}") from error
    if same:
        raise ConfigError(
            f"{config.name} returns the same object each time, but training and evaluation each step their own. "
            f"Return a new env. {_ONE_ONLY}",
            "env.entry_point",
        )


def _global_states() -> dict[str, Any]:
    _, words, *rest = np.random.get_state()
    return {"np.random": (np.asarray(words).tobytes(), rest), "random": random.getstate()}


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """A program that seeds them gets the run that it would without a rehearsal."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
