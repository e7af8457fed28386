"""`AsyncTrainer`: `Trainer`, with its data from actors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from border_jax.agents import Agent
from border_jax.config import ActorManagerConfig, ReplayBufferConfig, StepProcessorConfig, TrainerConfig
from border_jax.config.experiment import ExperimentConfig
from border_jax.errors import ConfigError
from border_jax.training.stepping.state import TrainState
from border_jax.training.trainer import Trainer


@dataclass(kw_only=True)
class AsyncTrainer(Trainer):
    """Trains while other processes step the envs, for envs that are slower than the learner.

    Call `train` under `if __name__ == "__main__":`.
    """

    actor_manager_config: ActorManagerConfig = field(default_factory=ActorManagerConfig)

    @classmethod
    def build(
        cls,
        config: TrainerConfig,
        env_config_train: Any = None,
        env_config_eval: Any = None,
        step_proc_config: StepProcessorConfig | None = None,
        replay_buffer_config: ReplayBufferConfig | None = None,
        actor_manager_config: ActorManagerConfig | None = None,
        **options: Any,
    ) -> Self:
        """Make an asynchronous trainer from its parts.

        Args:
            config: The budget and the intervals, as an `AsyncTrainerConfig`.
            env_config_train: An `EnvConfig`, an env's id, or a function that returns an env.
            env_config_eval: The env for evaluation, if that is another one.
            step_proc_config: The settings of the usual step processor.
            replay_buffer_config: The settings of replay.
            actor_manager_config: How many actors there are, and how they send their steps.
            **options: The further arguments of `Trainer.build`.
        """
        trainer = super().build(
            config, env_config_train, env_config_eval, step_proc_config, replay_buffer_config, **options
        )
        trainer.actor_manager_config = actor_manager_config or ActorManagerConfig()
        return trainer

    def init(self, agent: Agent, seed: int | Sequence[int] = 0) -> TrainState:
        raise ConfigError("actors run on their own, so only Trainer can be driven by hand; use train")

    def _experiment(self, agent: Agent, seed: int | Sequence[int], **changes: Any) -> ExperimentConfig:
        return super()._experiment(agent, seed, actors=self.actor_manager_config, **changes)
