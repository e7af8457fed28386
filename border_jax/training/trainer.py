"""`Trainer`: the Python face of the loop."""

import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium as gym

from border_jax.agents import Agent
from border_jax.config import (
    DatasetConfig,
    EnvConfig,
    InitFrom,
    ReplayBufferConfig,
    StepProcessorConfig,
    TrainerConfig,
)
from border_jax.config.experiment import ExperimentConfig
from border_jax.envs.make import is_jax_env
from border_jax.envs.single_instance import keeping_the_instance
from border_jax.errors import ConfigError
from border_jax.policies.policy import Policy
from border_jax.record import Record, Recorder
from border_jax.training.compilation_cache import caching_compilations
from border_jax.training.experiment import make_session, make_source, settled, with_canonical_id
from border_jax.training.planning.plan import Plan, make_plan
from border_jax.training.running.evaluation import OnEval, merge_seeds
from border_jax.training.running.initial import given_arrays, initial_state
from border_jax.training.running.metrics import Metrics
from border_jax.training.sources.base import Source
from border_jax.training.sources.host import HostSource
from border_jax.training.stepping.sampler import StepProcessor, SyncSampler
from border_jax.training.stepping.state import Carry, TrainState


class _KeptOpen(gym.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """It is the user's."""


class _Lent:
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self.__name__ = env, env.spec.id if env.spec else type(env.unwrapped).__name__

    def __call__(self) -> gym.Env[Any, Any]:
        return _KeptOpen(self._env)


def _as_env_config(env: Any) -> EnvConfig | None:
    if env is None or isinstance(env, EnvConfig):
        return env
    if isinstance(env, str | dict):
        return EnvConfig.from_dict(env)
    if is_jax_env(env):
        return EnvConfig(entry_point=env, backend="jax")
    if isinstance(env, gym.vector.VectorEnv):
        raise ConfigError('give EnvConfig(entry_point=make, backend="vector"), where make takes num_envs', "env")
    if isinstance(env, gym.Env):
        return EnvConfig(entry_point=_Lent(env), single_instance=True)
    if not callable(env):
        raise ConfigError("give an EnvConfig, an env, or a function that returns a new env each time", "env")
    made = env()
    if isinstance(made, gym.Env):
        made.close()
    return EnvConfig(entry_point=env, backend="jax" if is_jax_env(made) else "gymnasium")


def _from_config(name: str) -> Any:
    return property(lambda self: getattr(self.config, name))


@dataclass(kw_only=True)
class Trainer:
    """Trains any agent on an environment or a dataset. Make one with `build`."""

    config: TrainerConfig
    env_config_train: EnvConfig | None
    env_config_eval: EnvConfig | None
    step_proc_config: StepProcessorConfig
    replay_buffer_config: ReplayBufferConfig
    dataset_config: DatasetConfig | None
    devices: int | str
    init_from: InitFrom | None
    sampler: SyncSampler | None
    step_processor: StepProcessor | None
    _by_hand: tuple[Source, Metrics] | None = field(default=None, init=False, repr=False)
    _trained: tuple[Agent, Plan] | None = field(default=None, init=False, repr=False, compare=False)

    model_dir = _from_config("model_dir")
    opt_interval = _from_config("opt_interval")
    record_interval = _from_config("record_interval")
    eval_interval = _from_config("eval_interval")
    save_interval = _from_config("save_interval")
    max_opts = _from_config("max_opts")
    eval_episodes = _from_config("eval_episodes")

    @classmethod
    def build(
        cls,
        config: TrainerConfig,
        env_config_train: Any = None,
        env_config_eval: Any = None,
        step_proc_config: StepProcessorConfig | None = None,
        replay_buffer_config: ReplayBufferConfig | None = None,
        *,
        dataset_config: DatasetConfig | None = None,
        devices: int | str = 1,
        init_from: InitFrom | None = None,
        sampler: SyncSampler | None = None,
        step_processor: StepProcessor | None = None,
    ) -> Self:
        """Make a trainer from its parts.

        Args:
            config: The budget and the intervals.
            env_config_train: An `EnvConfig`, an env's id, a Gymnasium or JAX env, or a function that returns one.
            env_config_eval: The env for evaluation, if that is another one.
            step_proc_config: The settings of the usual step processor.
            replay_buffer_config: The settings of replay.
            dataset_config: A dataset to learn from.
            devices: How many devices share the work, or `all`.
            init_from: A run whose weights this one starts from.
            sampler: Chooses the actions that training takes, in place of the usual one.
            step_processor: Turns steps into transitions, in place of the usual one.
        """
        return cls(
            config=config,
            env_config_train=_as_env_config(env_config_train),
            env_config_eval=_as_env_config(env_config_eval),
            step_proc_config=step_proc_config or StepProcessorConfig(),
            replay_buffer_config=replay_buffer_config or ReplayBufferConfig(),
            dataset_config=dataset_config,
            devices=devices,
            init_from=init_from,
            sampler=sampler,
            step_processor=step_processor,
        )

    def train(
        self,
        agent: Agent,
        recorder: Recorder | Sequence[Recorder] | None = None,
        seed: int | Sequence[int] = 0,
        *,
        evaluator: Any = None,
        on_eval: OnEval | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> TrainState:
        """Train to the budget, or continue the run in `model_dir`.

        After a stop signal this saves, and raises KeyboardInterrupt or SystemExit.

        Args:
            agent: The algorithm and its settings.
            recorder: One recorder or several, which get the metrics.
            seed: A seed, or several that train side by side.
            evaluator: Any object with `evaluate(policy, seed)`, in place of the config's evaluation.
            on_eval: Is called as `on_eval(opt_steps, record)`. If it returns True, the run saves and stops.
            time_limit: The seconds after which the run saves and stops.
            progress: True reports on stderr even where logging is not set up, and False hides the progress bar.

        Returns:
            The last train state, from which `policy` makes a policy.
        """
        deadline = None if time_limit is None else time.monotonic() + time_limit
        recorders = list(recorder) if isinstance(recorder, Sequence) else [recorder] if recorder is not None else []
        with keeping_the_instance(), caching_compilations():
            config, stored = settled(self._experiment(agent, seed))
            plan = make_plan(config, self.sampler, self.step_processor, stored)
            self._trained = agent, plan
            state, _ = make_session(plan, recorders, evaluator, on_eval, deadline, progress).run()
            return plan.layout.for_the_user(state)

    def policy(self, agent: Agent, state: TrainState, seed_index: int = 0) -> Policy:
        """Return the policy in a state. It is a copy, and outlives the state.

        Args:
            agent: The same agent that was trained.
            state: What `train`, `init` or `train_step` returned.
            seed_index: Which of the run's seeds to take.

        Raises:
            ConfigError: If this trainer has not trained that agent, or has no such seed.
        """
        if self._trained is None or agent != self._trained[0]:
            raise ConfigError("call train or init before policy, with the same agent")
        plan = self._trained[1]
        if not 0 <= seed_index < len(plan.layout.seeds):
            raise ConfigError(f"is {seed_index}, but the run has {len(plan.layout.seeds)} seeds", "seed_index")
        policies = plan.layout.per_seed(plan.layout.first_replica(plan.learner.policy(state.agent)))
        return Policy(plan.learner, policies[seed_index], lambda: plan.eval_env, state.opt_steps)

    def init(self, agent: Agent, seed: int | Sequence[int] = 0) -> TrainState:
        """Return a new state for `train_step`. It reads and writes no run folder.

        Args:
            agent: The algorithm and its settings.
            seed: A seed, or several that train side by side.
        """
        self.close()
        plan = make_plan(self._experiment(agent, seed), self.sampler, self.step_processor, shares_state=True)
        self._trained = agent, plan
        source, metrics = self._by_hand = make_source(plan), Metrics(plan)
        source.start(Carry(initial_state(source, given_arrays(plan)), metrics.sums()))
        return source.carry.state

    def train_step(self, agent: Agent, state: TrainState) -> tuple[TrainState, Record | None]:
        """Step every env once, and take the optimization steps that are due.

        Args:
            agent: The agent that was given to `init`.
            state: The latest state. It is consumed, and cannot be used again.

        Returns:
            The next state, and a record of the metrics, which is None if no optimization step was due.

        Raises:
            ConfigError: If the state is not the latest.
            NonFiniteError: If a NaN or an infinity reached training.
        """
        if self._by_hand is None or self._trained is None or agent != self._trained[0]:
            raise ConfigError("call init(agent) before train_step, with the same agent")
        source, metrics = self._by_hand
        if state is not source.carry.state:
            stale = state.key.is_deleted()
            if stale or (isinstance(source, HostSource) and state.clock.position() != source.position):
                raise ConfigError("train_step needs the latest state that init or train_step returned")
            source.adopt(Carry(state, source.carry.sums))
        before = source.position
        source.advance(source.schedule.after_one_step(before))
        metrics.raise_if_faulty(source.carry.sums)
        if source.position.opt_steps == before.opt_steps:
            return source.carry.state, None
        env_steps = source.schedule.env_steps(source.position)
        records = metrics.take(source, env_steps)
        return source.carry.state, merge_seeds(records) | {"env_steps": env_steps}

    def close(self) -> None:
        """Close the environments that `init` opened."""
        if self._by_hand:
            self._by_hand[0].close()
        self._by_hand = None

    def _experiment(self, agent: Agent, seed: int | Sequence[int], **changes: Any) -> ExperimentConfig:
        env, other = self.env_config_train or self.env_config_eval, self.env_config_eval
        differences = other and {
            key.name: getattr(other, key.name)
            for key in dataclasses.fields(other)
            if getattr(other, key.name) != getattr(env, key.name)
        }
        sections: dict[str, Any] = {
            "seed": seed,
            "devices": self.devices,
            "env": env,
            "eval_env": differences or None,
            "agent": agent,
            "step_processor": self.step_proc_config,
            "replay": self.replay_buffer_config,
            "trainer": self.config,
            "dataset": self.dataset_config,
            "init_from": self.init_from,
        }
        return with_canonical_id(ExperimentConfig(**(sections | changes)))
