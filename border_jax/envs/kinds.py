"""From an `EnvConfig` to the batch of envs that its `backend` names, whichever kind that is."""

import traceback
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from border_jax.config import EnvConfig
from border_jax.envs.atari import LIFE_LOST
from border_jax.envs.hosted import HostedEnvs
from border_jax.envs.masks import observation_spec
from border_jax.envs.protocol import ACTIVE_KEY, HostEnvs, JaxEnvs
from border_jax.envs.side_by_side import SideBySide
from border_jax.envs.single_instance import borrow
from border_jax.envs.timed import Timed
from border_jax.errors import BorderError, ConfigError, EnvError
from border_jax.spaces import ActionSpec, Spec
from border_jax.spaces.team import AGENT


def open_envs(config: EnvConfig, spec: Spec | None = None, *size: int) -> Any:
    """`HostEnvs` of that size, or with no size `JaxEnvs`."""
    make: Any = partial(_make, config.with_secrets(), *size)
    make = partial(Timed, make, config.step_timeout) if config.step_timeout else make
    own = envs = borrow(make) if config.single_instance else make()
    while not isinstance(own, HostEnvs | JaxEnvs):
        own = own.envs
    extras = [extra.info for extra in spec.info_extras.values() if extra.info] if spec else []
    own.info_keys |= {*config.info_keys, *config.info_totals, *extras, *([LIFE_LOST] if config.atari else [])}
    own.info_keys |= {ACTIVE_KEY} if own.may_idle else set()
    return envs


def _make(config: EnvConfig, *size: int) -> Any:
    try:
        if not size:
            return config.kind(config)
        if not config.on_host:
            return HostedEnvs(config, *size)
        if (fixed := config.fixed_size) and size[0] > fixed:
            return SideBySide(partial(config.kind, config, fixed), -(-size[0] // fixed), fixed)
        return config.kind(config, fixed or size[0])
    except BorderError:
        raise
    except (Exception, SystemExit) as error:
        failure = "called sys.exit" if isinstance(error, SystemExit) else "failed"
        raise EnvError(f"{config.name} {failure} when it was made:\n{traceback.format_exc().rstrip()}") from error


def open_one(config: EnvConfig) -> Any:
    """Open one env to ask it things, as a context manager."""
    if not config.on_host:
        return nullcontext(open_envs(config))
    return closing(open_envs(config if config.single_instance else config.replace(subprocess=False), None, 1))


class Probed(NamedTuple):
    spec: Spec
    drifting_wrapper: str | None
    wide: bool  # Some observations have more bits than float32.


def probe(config: EnvConfig) -> Probed:
    with open_one(config) as envs:
        action = ActionSpec.of(envs.action_space)
        autoreset, limit = getattr(envs, "autoreset", None), config.max_episode_steps or envs.max_episode_steps
        if not (team := getattr(envs, "team", None)):
            config.refuse_keys_of_teams()
        elif team.has_several:
            if config.frame_stack > 1:
                raise ConfigError("does not combine with several learners; use agent.memory", "frame_stack")
            config, limit = (
                config.replace(obs_keys=config.obs_keys and (*config.obs_keys, AGENT)),
                envs.max_episode_steps,
            )
        observation = observation_spec(config, envs.observation_space, action)
        if envs.may_idle and config.frame_stack > 1:
            raise ConfigError("does not combine with envs that sit steps out", "frame_stack")
        may_idle = envs.may_idle or autoreset == "next step" or bool(team and team.has_several)
        spec = Spec(observation, action, autoreset=autoreset, may_idle=may_idle, time_limit=limit, team=team)
        return Probed(spec, envs.drifting_wrapper() if config.on_host else None, _is_wide(envs.observation_space))


def _is_wide(space: Any) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_is_wide, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).itemsize > 4
