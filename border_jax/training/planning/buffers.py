"""The replay of a run: its extras, its shape on each device, and hindsight."""

from dataclasses import replace

from border_jax.agents.reward_scale import RETURN
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.config.experiment import ExperimentConfig
from border_jax.core.windows import Latest
from border_jax.datasets.dataset import Dataset
from border_jax.distributed import is_distributed
from border_jax.envs.atari import clips_by_default
from border_jax.errors import ConfigError
from border_jax.hindsight.goals import make_hindsight
from border_jax.hindsight.relabelling import Hindsight
from border_jax.learner.learner import Learner
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import Spec
from border_jax.spaces.extra import COUNTING
from border_jax.training.stepping.sampler import StepProcessor


def with_extras(spec: Spec, config: ExperimentConfig, processor: StepProcessor) -> Spec:
    """Return the spec with the run's limits, and all the extras that its parts declare."""
    spec = replace(spec, limits=config.limits)
    extras = dict(processor.declare_extras(spec)) if isinstance(processor, StepProcessor) else {}
    extras |= COUNTING if config.replay.hindsight else {}
    with within("agent"):
        declared = Learner.of(config.agent, spec).declared_extras()
    for name, extra in declared:
        if extras.setdefault(name, extra) != extra and not (extra.running and name == RETURN):
            raise ConfigError(f"the extra {name!r} is declared twice, as {extra} and as {extras[name]}")
    return replace(spec, extras=extras)


def reward_clip(config: ExperimentConfig, env: EnvConfig | None, processor: StepProcessor) -> float | None:
    """Return the bound that applies to the rewards that the step processor gives."""
    clips_for_atari = env and (env.atari.clip_reward if env.atari else clips_by_default(env))
    return config.step_processor.reward_clip or (1 if clips_for_atari and not _own_clip(processor) else None)


def _own_clip(processor: StepProcessor) -> float | None:
    return getattr(getattr(processor, "config", None), "reward_clip", None)


def hindsight_of(
    config: ExperimentConfig, env: EnvConfig | None, spec: Spec, dataset: Dataset | None, processor: StepProcessor
) -> Hindsight | None:
    """Return what relabels the run's goals, if the config asks for that."""
    if not config.replay.hindsight:
        return None
    clip = reward_clip(config, env, processor) or _own_clip(processor)
    keeps_rewards = type(processor).process is StepProcessor.process
    with within("replay.hindsight"):
        return make_hindsight(config.replay.hindsight, env, spec, dataset, clip, keeps_rewards)


def make_buffer(
    config: ExperimentConfig, spec: Spec, learner: Learner, hindsight: Hindsight | None, n_envs: int, length: int
) -> ReplayBuffer:
    """Return a buffer with `length` steps for each of `n_envs`, unless the agent wants only the latest steps."""
    view = learner.replay_view(config.replay.n_step)
    length = view.length if isinstance(view, Latest) else length
    return ReplayBuffer(config.replay, spec, n_envs, length, view, config.agent.shape_reward, hindsight)


def share_of_device(total: int, layout: Layout, key: str) -> int:
    """Return each device's share of the setting `key`, which has to be divisible among them."""
    devices = len(layout.devices)
    if total % devices:
        larger = total + -total % devices
        raise ConfigError(f"is {total}, which {devices} devices cannot share; use a multiple, such as {larger}", key)
    return total // devices


def buffer_shape(config: ExperimentConfig, layout: Layout, num_envs: int) -> tuple[int, int]:
    """Return the number of envs that replay has on each device, and the steps that it keeps of each."""
    actors, capacity = config.actors, config.replay.capacity
    n_envs = share_of_device(num_envs, layout, "env.num_envs") * (actors.count if actors else 1)
    all_envs = n_envs * len(layout.devices)
    if capacity < all_envs:
        raise ConfigError(f"is {capacity}, less than one transition for each of the {all_envs} envs", "replay.capacity")
    if actors and is_distributed():
        raise ConfigError("do not combine with several processes; use devices on one host", "actors")
    if actors and actors.n_buffer * actors.count > capacity:
        raise ConfigError(
            f"is {actors.n_buffer}, more than an actor's share of replay.capacity ({capacity // actors.count})",
            "actors.n_buffer",
        )
    return n_envs, -(-capacity // all_envs)
