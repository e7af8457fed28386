"""How a run's env steps are divided between training, the env check and evaluation."""

import math

from border_jax.config.experiment import ExperimentConfig
from border_jax.core.types import Position
from border_jax.training.stepping.schedule import Schedule

_FOR_TRAINING, _FOR_THE_CHECK = 0.8, 0.05  # Of `trainer.max_total_env_steps`.
_LEAST_FOR_EVALUATION = 2_000


def training_share(config: ExperimentConfig) -> int | None:
    """The most env steps that each seed may train on, or None if the run has no total to keep to."""
    total = config.trainer.max_total_env_steps
    return None if total is None or config.offline else int(_FOR_TRAINING * total) // len(config.seeds)


def check_share(config: ExperimentConfig) -> float:
    """The most steps that the checks before a new run may take."""
    total = config.trainer.max_total_env_steps
    return math.inf if total is None else int(_FOR_THE_CHECK * total)


def training_steps(config: ExperimentConfig, schedule: Schedule, position: Position) -> int:
    """The size of the training so far, over all seeds, as the measure of what evaluating it may cost.

    Offline training takes no env step, so its optimization steps count, unless the env may be a real device.
    """
    counts_updates = config.offline and not (config.env and config.env.single_instance)
    return len(config.seeds) * (position.opt_steps if counts_updates else schedule.env_steps(position))


def evaluation_share(config: ExperimentConfig, schedule: Schedule, position: Position) -> float:
    """The steps that evaluation and the verdict together may have taken by this position, over all seeds."""
    share = max(_LEAST_FOR_EVALUATION, training_steps(config, schedule, position))
    if (total := config.trainer.max_total_env_steps) is None:
        return share
    unclaimed = total - check_share(config) - len(config.seeds) * schedule.env_steps(schedule.end)
    done, whole, _ = schedule.progress(position)
    return min(share, unclaimed * (1 if schedule.finished(position) else done / max(whole, 1)))
