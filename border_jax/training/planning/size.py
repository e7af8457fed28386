"""What kind of work a run's programs do, so that a backend can compile them for it."""

import math

from border_jax import backend
from border_jax.agents.base import Agent
from border_jax.backend.base import Kernels
from border_jax.config import EnvConfig
from border_jax.config.experiment import ExperimentConfig
from border_jax.spaces import Spec
from border_jax.training.planning.ram import replay_bytes
from border_jax.training.stepping.steps import Steps

_SMALLEST_SHARED_SIDE = 128
_MOST_INPUTS = 512  # The first layer's product then still fits in one kernel.
_MOST_THREADS = 64
_MOST_BYTES_TO_MOVE = 2**29  # Replay is in memory twice while it moves to those threads' devices.


def rounds_alike_on_any_cores(agent: Agent, spec: Spec) -> bool:
    """Whether no matrix product is large enough for XLA to share among threads, which can change its rounding."""
    return is_small(agent, spec, _SMALLEST_SHARED_SIDE - 1)


def is_small(agent: Agent, spec: Spec, most_inputs: int = _MOST_INPUTS) -> bool:
    """Whether a step is faster on one thread than when its products are shared among several."""
    if agent._layers != "mlp" or agent.memory or agent.transforms or agent.has_own_torso:
        return False
    observation = spec.observation
    inputs = (
        sum(sum(field.codes) or field.size for field in observation.fields) * observation.frame_stack + spec.action.size
    )
    n_joint = math.prod(spec.discrete.counts) if spec.action.discrete else 1
    is_narrow = max(n_joint, agent.batch_size, *agent.hidden) < _SMALLEST_SHARED_SIDE
    return not observation.has_image and is_narrow and inputs <= most_inputs


def suits_one_cpu_thread(config: ExperimentConfig, env: EnvConfig | None, spec: Spec) -> bool:
    """Whether the run is many short calls, for which handing work between threads costs more than the work."""
    return bool(env and env.on_host and len(config.seeds) == config.devices == 1 and is_small(config.agent, spec))


def suits_a_thread_for_each_seed(config: ExperimentConfig, env: EnvConfig | None, steps: Steps) -> bool:
    """Whether the run is several small ones that need no host between steps, and share no dataset."""
    layout = steps.layout
    if not (env and steps.buffer) or env.on_host or config.actors or steps.dataset or layout.device_axis:
        return False
    is_on_cpu = layout.devices[0].platform == backend.current().name == "cpu"
    is_light = layout.kernels == "small" and replay_bytes(steps.buffer, layout) <= _MOST_BYTES_TO_MOVE
    return is_on_cpu and is_light and 1 < len(layout.seeds) <= _MOST_THREADS


def kernels_of(agent: Agent, spec: Spec, num_envs: int) -> Kernels:
    if is_small(agent, spec) and num_envs < _SMALLEST_SHARED_SIDE:
        return "small"
    own_layers = agent.has_own_torso or agent.encoder or agent.transforms
    return "convolutions" if spec.observation.has_image and not own_layers else "any"
