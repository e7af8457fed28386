"""Record a dataset with a saved policy or a rule, under D4RL's key names."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from border_jax.cli import options
from border_jax.errors import ConfigError
from border_jax.utils.files import refuse_other_format, refuse_overwriting, url_scheme

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser, "RUN_OR_CONFIG", "a run folder, or with --policy whatever `train` takes")
    parser.add_argument("--policy", metavar="POLICY", help="a run, `random`, or a rule as module:function")
    parser.add_argument(
        "--episodes", type=options.number(int, 1), required=True, metavar="N", help="how many episodes to record"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz", help="the dataset to write")
    parser.add_argument(
        "--noise",
        type=options.number(float, 0),
        default=0.0,
        metavar="X",
        help="the probability of a random discrete action, or the deviation of noise on continuous ones in [-1, 1]",
    )
    options.add_seed_argument(parser)


def run(args: argparse.Namespace) -> int:
    from border_jax.config.trainer import LONGEST_EPISODE
    from border_jax.datasets.columns import write_npz
    from border_jax.judging.comparison import find_rival, player_in
    from border_jax.policies.collecting import collect
    from border_jax.utils.terminal import format_score

    policy, env, spec, extras = _source(args)
    acting = find_rival(args.policy, args.trust_code) if args.policy else policy
    options.protect_inputs(args.out, args, policy, getattr(acting, "dataset_info", {}).get("path"))
    refuse_other_format(args.out, {".npz": "NumPy's arrays"})
    player, env, spec = player_in(acting, env, spec)
    max_steps = policy.episode_cutoff if policy else LONGEST_EPISODE
    columns = collect(player, env, replace(spec, extras=extras), args.episodes, max_steps, args.noise, args.seed)
    write_npz(args.out, columns)
    count, mean = f"{len(columns['rewards']):,}", format_score(columns["rewards"].sum() / args.episodes)
    logger.info("Wrote %s transitions to %s; mean return %s", count, args.out, mean)
    return 0


def _source(args: argparse.Namespace) -> tuple[Any, ...]:
    """The policy, if any, the env with its spaces, and the extras that the run wants from its info."""
    from border_jax.spaces import Extra

    if not args.policy or url_scheme(args.folder) or Path(args.folder).expanduser().is_dir():
        policy = options.load_policy(args)
        wanted = {name: extra for name, extra in policy.learner.agent.declare_extras().items() if extra.info}
        wanted |= {name: Extra(info=name) for name in policy.spec.limits}
        return policy, policy.env_config, policy.spec, wanted
    from border_jax.config.base import reading
    from border_jax.config.experiment_file import read_experiment
    from border_jax.training.experiment import resolve
    from border_jax.training.planning.environments import find_environments

    options.import_from_here()
    config = resolve(file := read_experiment(args.folder))
    refuse_overwriting(args.out, [args.folder, config.dataset.path if config.dataset else None])
    with reading(file.label):
        _, found = find_environments(config)
        if not found.env:
            raise ConfigError("is required, to collect in", "env")
    return None, found.env, found.spec, {name: Extra(info=name) for name in config.limits}
