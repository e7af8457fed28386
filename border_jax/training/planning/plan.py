"""From a config to the parts of a run. Whatever can be refused is refused here, with nothing compiled or written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from border_jax.agents import RewardScale
from border_jax.agents.learner import Learner
from border_jax.agents.reward_scale import RETURN
from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.migrations import stored_spec
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.config.experiment import ExperimentConfig
from border_jax.core.windows import Latest
from border_jax.datasets.dataset import Dataset, load_dataset
from border_jax.datasets.readings import READING
from border_jax.distributed import is_distributed
from border_jax.envs.atari import clips_by_default
from border_jax.errors import ConfigError
from border_jax.parallel.layout import Layout
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import Spec
from border_jax.spaces.extra import COUNTING
from border_jax.training.planning.defaults import Manifest, before_envs, for_rows, with_choices
from border_jax.training.planning.environments import Environments, find_environments
from border_jax.training.planning.goals import make_hindsight
from border_jax.training.planning.magnitudes import OVERFLOWS, too_large
from border_jax.training.planning.memory import check_agent_fits, check_replay_fits
from border_jax.training.planning.shares import training_share
from border_jax.training.planning.size import kernels_of
from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
from border_jax.training.stepping.schedule import FreeSchedule, OfflineSchedule, Schedule
from border_jax.training.stepping.steps import Acting, Progress, Steps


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
    environments: Environments
    reading: int  # of the dataset
    fingerprint: str | None  # of the dataset, with its held-out episodes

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
    stored: Mapping[str, Any] | None = None,
    before_jax: Callable[[ExperimentConfig, Environments], object] | None = None,
) -> Plan:
    """`stored` is the manifest of the run that it continues. `before_jax` is called once the envs are known."""
    reading, processor = stored["dataset_reading"] if stored else READING, processor or StepProcessor()
    parent = None if stored else _parent(config)
    config, environments = find_environments(before_envs(config), stored, parent)
    env, eval_env, spaces = environments.env, environments.eval_env, environments.spec
    chosen = cache(lambda spec: with_choices(config, spec, not stored, parent))
    if spaces and before_jax:
        before_jax(chosen(spaces), environments)
    layout = Layout.of(config.seeds, config.devices, config.trainer.deterministic)

    def complete(spec: Spec) -> tuple[Spec, Callable[[Any], Any]]:
        return _with_extras(spec, chosen(spec), processor), chosen(spec).agent.shape_reward

    dataset = fingerprint = None
    if config.dataset:
        earlier_table = _table_spec(config, stored, parent, bool(spaces))
        widens = bool(earlier_table and parent)
        dataset = load_dataset(config.dataset, spaces or earlier_table, complete, reading, widens=widens)
        fingerprint = dataset.fingerprint()
        dataset = dataset.part(config.dataset.holdout, held_out=False) if config.dataset.holdout else dataset
    spec = dataset.spec if dataset else complete(spaces)[0]  # type: ignore[arg-type]
    config = chosen(replace(spec, extras={}))
    config = for_rows(config, len(dataset)) if dataset and config.offline and not stored else config
    agent, num_envs = config.agent, env.num_envs if env and not config.offline else 1
    with within("agent"):
        # What a dataset lacks, a policy that acts or another goal may bring.
        fixed = bool(dataset) and (agent.normalize_obs is True or (config.offline and not config.replay.hindsight))
        learner = Learner.of(agent, replace(spec, extras={}), fixed)
    spec = replace(spec, memory_size=learner.spec.memory_size, remembers_reward=learner.spec.remembers_reward)
    layout = replace(layout, kernels=kernels_of(agent, spec, num_envs))

    free = config.actors and config.actors.free_running
    goes_on = bool(config.init_from and config.init_from.replay)
    earlier = Progress(*stored.get("earlier", ())) if stored else _progress_of(parent) if goes_on else Progress()
    trainer = config.trainer.replace(warmup_period=0) if goes_on else config.trainer
    kind = OfflineSchedule if config.offline else FreeSchedule if free else Schedule
    schedule = kind(trainer, num_envs, training_share(config))
    schedule.check_budget(agent.n_updates_per_opt)
    batch_size = _share(agent.batch_size, layout, "agent.batch_size")
    at_random = max(config.trainer.warmup_period, getattr(agent, "random_steps", 0))
    random_steps = 0 if config.init_from else -(-at_random // num_envs)
    acting = Acting(learner, sampler or SyncSampler(), num_envs, random_steps, earlier)
    if spec.observation.mask and not vars(type(acting.sampler)).get("honours_masks"):
        raise ConfigError("does not set honours_masks = True, so it cannot use action masks", "sampler")
    own_clip = getattr(getattr(processor, "config", None), "reward_clip", None)
    atari_clip = 1 if env and (env.atari.clip_reward if env.atari else clips_by_default(env)) and not own_clip else None
    clip = config.step_processor.reward_clip or atari_clip
    with within("replay.hindsight"):
        wanted, raw = config.replay.hindsight, type(processor).process is StepProcessor.process
        goals = make_hindsight(wanted, env, spec, dataset, clip or own_clip, raw) if wanted else None

    view = learner.replay_view(int(config.replay.n_step))

    def replay(lanes: int, length: int) -> ReplayBuffer:
        length = view.length if isinstance(view, Latest) else length
        return ReplayBuffer(config.replay, spec, lanes, length, view, agent.shape_reward, goals)

    buffer = None if config.offline else replay(*_buffer_shape(config, layout, num_envs))
    if buffer:
        check_replay_fits(buffer, layout)
    reader = replay(1, len(dataset)) if dataset else None
    dataset_share = round(batch_size * config.dataset.fraction) if config.dataset else 0
    steps = Steps(learner, acting, processor, clip, buffer, reader, batch_size, dataset_share, layout)
    if dataset and not stored and (problem := too_large(spec, dataset.transitions(), agent.shape_reward, OVERFLOWS)):
        raise ConfigError(problem, "dataset")
    with within("agent"):
        check_agent_fits(steps.agent_shape(), layout)
    steps.metric_names  # noqa: B018
    return Plan(config, env, eval_env, spec, dataset, layout, schedule, steps, environments, reading, fingerprint)


def _parent(config: ExperimentConfig) -> Mapping[str, Any] | None:
    if not (source := config.init_from):
        return None
    with within("init_from"):
        return read_run(source.run, source.checkpoint, lambda found: found.info, "policy")


def _progress_of(manifest: Any) -> Progress:
    config, earlier = manifest["config"], Progress(*manifest.get("earlier", ()))
    env_steps = manifest["vector_steps"] * (config["env"] or {}).get("num_envs", 1)
    return Progress(earlier.env_steps + env_steps, earlier.opt_steps + manifest["opt_steps"])


def _table_spec(
    config: ExperimentConfig, stored: Manifest | None, parent: Manifest | None, has_env: bool
) -> Spec | None:
    """A run reads its table as it did at first, and as the run did whose weights it takes, unless it has an env."""
    if not ((manifest := stored or parent) and config.dataset and (columns := config.dataset.columns)):
        return None
    spec, was = stored_spec(manifest), (manifest["config"]["dataset"] or {}).get("columns") or {}
    same = all(was.get(key) == list(getattr(columns, key)) for key in ("observations", "actions"))
    if has_env and was and parent and not same:
        theirs = ", ".join([*was["observations"], *was["actions"]])
        problem = f"go by the env's order, and so have to be those of the run that this one starts from: {theirs}"
        raise ConfigError(problem, "dataset.columns")
    return spec if not has_env and (same if stored else spec.table) else None


def _with_extras(spec: Any, config: ExperimentConfig, processor: StepProcessor) -> Spec:
    """An agent that does not fit the spaces is refused later, under its own heading."""
    extras = dict(processor.declare_extras(spec)) if isinstance(processor, StepProcessor) else {}
    extras |= COUNTING if config.replay.hindsight or config.agent.memory else {}
    extras |= RewardScale.extras(config.agent.gamma) if config.agent.wants_scaled_rewards else {}
    if config.agent._takes(spec.action):
        for name, extra in config.agent.bind(spec).declare_extras().items():
            if extras.setdefault(name, extra) != extra and not (extra.running and name == RETURN):
                raise ConfigError(f"the extra {name!r} is declared twice, as {extra} and as {extras[name]}")
    return replace(spec, extras=extras)


def _share(total: int, layout: Layout, key: str) -> int:
    devices = len(layout.devices)
    if total % devices:
        larger = total + -total % devices
        raise ConfigError(f"is {total}, which {devices} devices cannot share; use a multiple, such as {larger}", key)
    return total // devices


def _buffer_shape(config: ExperimentConfig, layout: Layout, num_envs: int) -> tuple[int, int]:
    """Its lanes and their length, on each device."""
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
    return lanes, -(-capacity // all_lanes)
