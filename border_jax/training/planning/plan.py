"""From a config to the parts of a run. Whatever can be refused is refused here, with nothing compiled or written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from border_jax.backend.own_client import own_client
from border_jax.checkpoint.lookup import read_run
from border_jax.config import EnvConfig
from border_jax.config.base import within
from border_jax.config.experiment import AutoAgent, ExperimentConfig, PushedExperimentConfig
from border_jax.datasets.dataset import Dataset
from border_jax.datasets.exploration import tries_every_action
from border_jax.errors import ConfigError
from border_jax.hindsight.relabelling import Hindsight
from border_jax.judging.names import Names
from border_jax.learner.learner import Learner
from border_jax.parallel.layout import Layout
from border_jax.spaces import Spec
from border_jax.spaces.extra import OF_PIECES, STEP
from border_jax.training.planning.buffers import (
    buffer_shape,
    hindsight_of,
    make_buffer,
    reward_clip,
    share_of_device,
    with_extras,
)
from border_jax.training.planning.data import parser_version, read_data
from border_jax.training.planning.defaults import Manifest, before_envs, explain_agent, with_agent, with_agents_defaults
from border_jax.training.planning.environments import Environments, find_environments
from border_jax.training.planning.magnitudes import OVERFLOWS, too_large
from border_jax.training.planning.ram import check_agent_fits, check_replay_fits
from border_jax.training.planning.shares import training_share
from border_jax.training.planning.size import kernels_of, suits_a_thread_for_each_seed, suits_one_cpu_thread
from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
from border_jax.training.stepping.schedule import FreeSchedule, OfflineSchedule, Schedule
from border_jax.training.stepping.self_play import acting_for
from border_jax.training.stepping.steps import Acting, EarlierSteps, Steps


@dataclass(frozen=True)
class Plan:
    """The checked parts of a run.

    Attributes:
        config: The user's config, with every default and `auto` settled.
        spec: The agent's spaces, with the extras that the run stores.
        parser_version: The version of the rules by which the dataset was read.
        fingerprint: That of the dataset, with its held-out episodes.
        learned_rows: In a new run, the hashes of the rows that it or an ancestor learns from.
    """

    config: ExperimentConfig
    environments: Environments
    spec: Spec
    layout: Layout
    schedule: Schedule
    steps: Steps
    hindsight: Hindsight | None
    dataset: Dataset | None
    fingerprint: str | None
    parser_version: int
    learned_rows: np.ndarray | None

    @property
    def env(self) -> EnvConfig | None:
        return self.environments.env

    @property
    def eval_env(self) -> EnvConfig | None:
        return self.environments.eval_env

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
    stored: Manifest | None = None,
    shares_state: bool = False,
) -> Plan:
    """Plan a run on the config's env or dataset.

    Args:
        config: The run's config.
        sampler: Chooses the actions that training takes, in place of the usual one.
        processor: Turns steps into transitions, in place of the usual one.
        stored: The manifest of the run that this one continues.
        shares_state: Whether the user holds the state between steps, so that it has to be on JAX's own devices.
    """
    parent = None if stored else _parent(config)
    config, environments = find_environments(before_envs(config), stored, parent)
    planner = _Planner(config, environments, stored, parent, sampler or SyncSampler(), processor or StepProcessor())
    return planner.plan(shares_state)


def plan_from_spaces(
    config: PushedExperimentConfig, spec: Spec, n_streams: int = 1, stored: Manifest | None = None
) -> Plan:
    """Plan a run that has no env, and into which transitions are pushed one at a time.

    Args:
        config: The run's config.
        spec: The observations and the actions.
        n_streams: How many episodes may be under way at once. Replay keeps the steps of each stream in their order.
        stored: The manifest of the run that this one continues.
    """
    parent, environments = None if stored else _parent(config), Environments(None, None, spec)
    return _Planner(before_envs(config), environments, stored, parent, SyncSampler(), StepProcessor(), n_streams).plan()


def _parent(config: ExperimentConfig) -> Mapping[str, Any] | None:
    if not (source := config.init_from):
        return None
    with within("init_from"):
        return read_run(source.run, source.checkpoint, lambda found: found.info, "policy")


@dataclass
class _Planner:
    """The steps from known envs to a plan."""

    config: ExperimentConfig
    environments: Environments
    stored: Manifest | None
    parent: Manifest | None
    sampler: SyncSampler
    processor: StepProcessor
    n_streams: int | None = None  # It is given where there are no envs to count.

    def settled(self, spec: Spec, log: Dataset | None = None) -> ExperimentConfig:
        """Return the config with the agent and the defaults that suit those spaces, and an offline run's log."""

        @cache
        def explores() -> bool:
            # Until the log is read, the keys of either agent that it may get have to pass.
            return not (self.stored or self.config.limits) and (log is None or _explores_over_time(log))

        config = with_agent(self.config, spec, self.parent, explores)
        return with_agents_defaults(config, spec, not self.stored, self.parent, len(log) if log else None, explores)

    def _complete(self, spec: Spec) -> tuple[Spec, Callable[[Any], Any]]:
        config = self.settled(spec)
        spec = with_extras(spec, config, self.processor)
        if self.n_streams and STEP in spec.extras:
            spec = replace(spec, extras={**spec.extras, **OF_PIECES})
        return spec, config.agent.shape_reward

    def plan(self, shares_state: bool = False) -> Plan:
        env, spaces = self.environments.env, self.environments.spec
        layout = Layout.of(self.config.seeds, self.config.devices, self.config.trainer.deterministic)
        dataset, fingerprint, learned_rows = read_data(self.config, spaces, self._complete, self.stored, self.parent)
        spec = dataset.spec if dataset else self._complete(cast(Spec, spaces))[0]
        config = self.settled(replace(spec, extras={}), dataset if self.config.offline else None)
        if isinstance(self.config.agent, AutoAgent):
            explain_agent(config, spec)

        num_envs = env.num_envs if env and not config.offline else 1
        layout = replace(layout, kernels=kernels_of(config.agent, spec, num_envs))
        if layout.devices[0].platform == "cpu" and suits_one_cpu_thread(config, env, spec) and not shares_state:
            layout = layout.on(own_client(asynchronous=bool(config.actors)))
        schedule = _schedule(config, num_envs)
        hindsight = hindsight_of(config, env, spec, dataset, self.processor)
        steps = self._steps(config, spec, layout, num_envs, dataset, hindsight)
        self._check(config, spec, steps, dataset)
        if not shares_state and suits_a_thread_for_each_seed(config, env, steps):
            layout = layout.with_a_thread_for_each_seed()
        parts = (spec, layout, schedule, steps, hindsight, dataset, fingerprint, parser_version(self.stored))
        return Plan(config, self.environments, *parts, learned_rows)

    def _steps(
        self,
        config: ExperimentConfig,
        spec: Spec,
        layout: Layout,
        num_envs: int,
        dataset: Dataset | None,
        hindsight: Hindsight | None,
    ) -> Steps:
        # A policy that acts, or another goal, may bring observations that the dataset lacks.
        sees_only_the_data = config.offline and not hindsight
        fixed_statistics = bool(dataset) and (config.agent.normalize_obs is True or sees_only_the_data)
        with within("agent"):
            learner = Learner.of(config.agent, replace(spec, extras={}), fixed_statistics)
        batch_size = share_of_device(config.agent.batch_size, layout, "agent.batch_size")
        make = partial(make_buffer, config, spec, learner, hindsight)
        return Steps(
            learner=learner,
            act=self._acting(config, learner, num_envs),
            processor=self.processor,
            reward_clip=reward_clip(config, self.environments.env, self.processor),
            buffer=None if config.offline else make(*buffer_shape(config, layout, self.n_streams or num_envs)),
            dataset=make(1, len(dataset)) if dataset else None,
            batch_size=batch_size,
            dataset_share=round(batch_size * config.dataset.fraction) if config.dataset else 0,
            layout=layout,
        )

    def _acting(self, config: ExperimentConfig, learner: Learner, num_envs: int) -> Acting:
        if learner.spec.observation.mask and not getattr(self.sampler, "honours_masks", False):
            raise ConfigError("does not set honours_masks = True, so it cannot use action masks", "sampler")
        at_random = 0 if config.init_from else max(config.trainer.warmup_period, config.agent.n_random_steps)
        earlier = EarlierSteps()
        if self.stored:
            earlier = EarlierSteps(*self.stored.get("earlier", ()))
        elif self.parent and _takes_replay(config):
            earlier = _progress_of(self.parent)
        return acting_for(learner.actor)(
            learner.actor, self.sampler, num_envs, math.ceil(at_random / num_envs), earlier
        )

    def _check(self, config: ExperimentConfig, spec: Spec, steps: Steps, dataset: Dataset | None) -> None:
        with within("env"):
            Names(spec, config.env.names if config.env else None).check()
        if steps.buffer:
            check_replay_fits(steps.buffer, steps.layout)
        rows = dataset.transitions() if dataset and not self.stored else None
        if rows and (problem := too_large(spec, rows, config.agent.shape_reward, OVERFLOWS)):
            raise ConfigError(problem, "dataset")
        with within("agent"):
            check_agent_fits(steps.agent_shape(), steps.layout)
        steps.metric_names  # noqa: B018 - Finding them traces one update, which checks the agent.


def _explores_over_time(log: Dataset) -> bool:
    """Where each decision stands alone, the critic is all the model that there could be."""
    return not log.transitions().terminated.all() and tries_every_action(log)


def _takes_replay(config: ExperimentConfig) -> bool:
    return bool(config.init_from and config.init_from.replay)


def _schedule(config: ExperimentConfig, num_envs: int) -> Schedule:
    trainer = config.trainer.replace(warmup_period=0) if _takes_replay(config) else config.trainer
    runs_free = config.actors and config.actors.free_running
    kind = OfflineSchedule if config.offline else FreeSchedule if runs_free else Schedule
    schedule = kind(trainer, num_envs, training_share(config))
    schedule.check_budget(config.agent.n_updates_per_opt)
    return schedule


def _progress_of(manifest: Any) -> EarlierSteps:
    config, earlier = manifest["config"], EarlierSteps(*manifest.get("earlier", ()))
    env_steps = manifest["vector_steps"] * (config["env"] or {}).get("num_envs", 1)
    return EarlierSteps(earlier.env_steps + env_steps, earlier.opt_steps + manifest["opt_steps"])
