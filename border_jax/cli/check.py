"""Check a config and its env without training, and print the config with all its defaults."""

import argparse
import logging
import sys

from border_jax.cli import options

logger = logging.getLogger(__name__)
_FEWEST_EVALUATIONS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_experiment_arguments(parser)


def run(args: argparse.Namespace) -> int:
    file = options.read_experiment(args)
    from border_jax.config.base import CONFIG_VERSION, reading
    from border_jax.config.yaml_io import format_yaml
    from border_jax.training.experiment import check, default_folder, in_folder, resolve, settled
    from border_jax.training.planning.machine import advise_on_device
    from border_jax.training.planning.ram import format_bytes, replay_bytes
    from border_jax.utils.terminal import printable

    config = resolve(file)
    folder, given = default_folder(file, config), config.trainer.model_dir
    with reading(file.label):
        plan = check(*settled(in_folder(config, folder), file.preset), whole_episode=True)
    config = plan.config.replace(trainer=plan.config.trainer.replace(model_dir=given))
    advise_on_device(plan)
    interval, budget = config.trainer.period("eval_interval"), plan.schedule.end.opt_steps
    if interval and plan.eval_env and config.trainer.eval_episodes and budget <= (_FEWEST_EVALUATIONS - 1) * interval:
        logger.warning(
            "With trainer.eval_interval %s and %s steps in all, this run has fewer than %d evaluations for its curve "
            "and its best policy; try %s",
            *(f"{interval:,}", f"{budget:,}", _FEWEST_EVALUATIONS, max(1, budget // 10)),
        )
    sys.stdout.buffer.write(format_yaml({"version": CONFIG_VERSION, **config.as_stored()}).encode())
    sys.stdout.flush()

    lines = [f"run folder: {folder}", f"spaces: {plan.learner.spec}"]
    lines.append(f"device_kind: {plan.layout.devices[0].device_kind}")
    if plan.dataset:
        size = sum(rows.nbytes for rows in plan.dataset.ring.rows)
        lines.append(f"dataset: {len(plan.dataset):,} transitions in {format_bytes(size)}")
    if plan.steps.buffer:
        size = replay_bytes(plan.steps.buffer, plan.layout) * len(plan.layout.devices)
        ratio = config.agent.n_updates_per_opt / config.trainer.opt_interval
        free = config.actors and config.actors.free_running
        lines += [
            f"replay memory: {format_bytes(size)}",
            f"updates per environment step: {'free' if free else f'{ratio:g}'}",
        ]
    print(printable("\n".join([*lines, "The check passed."])), file=sys.stderr)
    return 0
