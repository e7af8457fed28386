"""From a config to the parts of a run. Whatever can be refused is refused here, with nothing compiled or written."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from border_jax.agents import Agent
from border_jax.agents.learner import Learner
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.datasets.dataset import Dataset, load_dataset
from border_jax.datasets.minari_source import own_env
from border_jax.distributed import is_distributed
from border_jax.envs.kinds import probe_spec
from border_jax.errors import ConfigError
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import Spec
from border_jax.training.planning.config import ExperimentConfig
from border_jax.training.planning.memory import check_replay_fits
from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
from border_jax.training.stepping.schedule import FreeSchedule, OfflineSchedule, Schedule
from border_jax.training.stepping.steps import Acting, Steps


class Environments(NamedTuple):
    env: EnvConfig | None
    eval_env: EnvConfig | None
    spec: Spec | None


@dataclass(frozen=True)
class Plan:
    config: ExperimentConfig
    env: EnvConfig | None
    eval_env: EnvConfig | None
    spec: Spec  # the agent's, with the extras that the run stores
    dataset: Dataset | None
    layout: Layout
    schedule: Schedule
    steps: Steps

    @property
    def learner(self) -> Learner:
        return self.steps.learner

    @property
    def envs_per_device(self) -> int:
        return self.schedule.num_envs // len(self.layout.devices)


def make_plan(
    config: ExperimentConfig,
    sampler: SyncSampler | None = None,
    processor: StepProcessor | None = None,
    environments: Environments | None = None,
) -> Plan:
    layout = Layout.of(config.seeds, config.devices, config.trainer.deterministic)
    env, eval_env, spaces = environments or probe_environments(config)
    agent, num_envs = config.agent, env.num_envs if env and not config.offline else 1
    processor = processor or StepProcessor()
    with_extras = partial(_with_extras, agent=agent, processor=processor)
    with within("dataset"):
        dataset = load_dataset(config.dataset, spaces, with_extras) if config.dataset else None
    spec = dataset.spec if dataset else with_extras(spaces)
    with within("agent"):
        learner = Learner.of(agent, replace(spec, extras={}), track_statistics=dataset is None)

    free = config.actors and config.actors.free_running
    schedule = (OfflineSchedule if config.offline else FreeSchedule if free else Schedule)(config.trainer, num_envs)
    schedule.check_budget(agent.n_updates_per_opt)
    batch_size = _share(agent.batch_size, layout, "agent.batch_size")
    buffer = None if config.offline else _make_buffer(config, spec, layout, num_envs)
    reader = ReplayBuffer(config.replay, spec, 1, len(dataset), agent.gamma, agent.shape_reward) if dataset else None

    random_steps = 0 if config.init_from else -(-config.trainer.warmup_period // num_envs)
    acting = Acting(learner, sampler or SyncSampler(), num_envs, random_steps)
    own_clip = getattr(getattr(processor, "config", None), "reward_clip", None)
    atari_clip = 1 if env and env.atari and env.atari.clip_reward and not own_clip else None
    clip = config.step_processor.reward_clip or atari_clip
    dataset_share = round(batch_size * config.dataset.fraction) if config.dataset else 0
    steps = Steps(learner, acting, processor, clip, buffer, reader, batch_size, dataset_share, layout)
    with within("agent"):
        steps.agent_shape()
    steps.metric_names  # noqa: B018
    return Plan(config, env, eval_env, spec, dataset, layout, schedule, steps)


def _with_extras(spec: Any, agent: Agent, processor: StepProcessor) -> Spec:
    """An agent that does not fit the spaces is refused later, under its own heading."""
    extras = dict(processor.declare_extras(spec)) if isinstance(processor, StepProcessor) else {}
    if agent._takes(spec.action):
        for name, extra in agent.bind(spec).declare_extras().items():
            if extras.setdefault(name, extra) != extra:
                raise ConfigError(f"the extra {name!r} is declared twice, as {extra} and as {extras[name]}")
    return replace(spec, extras=extras)


def probe_environments(config: ExperimentConfig) -> Environments:
    """For Gymnasium envs, this does not start JAX."""
    env = config.env
    if env is None and config.dataset and config.dataset.minari:
        with within("dataset"):
            env = own_env(config.dataset.minari)
    if env is None:
        if not config.offline or config.eval_env:
            raise ConfigError("is required, since the dataset names none", "env")
        return Environments(None, None, None)
    with within("env"):
        spec = probe_spec(env)
    with within("eval_env"):
        eval_env = env.overridden(config.eval_env)
        if config.eval_env and (other := probe_spec(eval_env)) != spec:
            raise ConfigError(f"must have the spaces of env ({spec}), but has {other}")
    return Environments(env, eval_env, spec)


def _share(total: int, layout: Layout, key: str) -> int:
    devices = len(layout.devices)
    if total % devices:
        larger = total + -total % devices
        raise ConfigError(f"is {total}, which {devices} devices cannot share; use a multiple, such as {larger}", key)
    return total // devices


def _make_buffer(config: ExperimentConfig, spec: Spec, layout: Layout, num_envs: int) -> ReplayBuffer:
    actors, capacity = config.actors, config.replay.capacity
    lanes = _share(num_envs, layout, "env.num_envs") * (actors.count if actors else 1)
    all_lanes = lanes * len(layout.devices)
    if capacity < all_lanes:
        raise ConfigError(
            f"is {capacity}, less than one transition for each of the {all_lanes} envs", "replay.capacity"
        )
    if actors and is_distributed():
        raise ConfigError("do not combine with several processes; use devices on one host", "actors")
    if actors and actors.n_buffer * actors.count > capacity:
        raise ConfigError(
            f"is {actors.n_buffer}, more than an actor's share of replay.capacity ({capacity // actors.count})",
            "actors.n_buffer",
        )
    agent = config.agent
    buffer = ReplayBuffer(config.replay, spec, lanes, -(-capacity // all_lanes), agent.gamma, agent.shape_reward)
    check_replay_fits(buffer, layout)
    return buffer
