"""From an `EnvConfig` to the batch of envs that its `backend` names, whichever kind that is."""

import traceback
from contextlib import closing
from typing import Any

from border_jax.config import EnvConfig
from border_jax.errors import EnvError
from border_jax.spaces import ActionSpec, ObservationSpec, Spec


def open_envs(config: EnvConfig, spec: Spec | None = None, *size: int) -> Any:
    """`HostEnvs` of that size, or `JaxEnvs`. Their `info_keys` include those of the spec's extras."""
    wanted = [extra.info for extra in spec.info_extras.values()] if spec else []
    try:
        return config.kind(config._asking_for(wanted), *size)
    except SystemExit as error:
        raise EnvError(f"{config.name} called sys.exit when it was made:\n{traceback.format_exc().rstrip()}") from error


def probe_spec(config: EnvConfig) -> Spec:
    if not config.on_host:
        return _spec_of(open_envs(config), config)
    with closing(open_envs(config.replace(subprocess=False), None, 1)) as envs:
        return _spec_of(envs, config)


def _spec_of(envs: Any, config: EnvConfig) -> Spec:
    observation = ObservationSpec.of(envs.observation_space, config.obs_keys, config.frame_stack)
    return Spec(observation, ActionSpec.of(envs.action_space))
