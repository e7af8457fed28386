"""Record a dataset with a saved policy, under D4RL's key names."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("--episodes", type=options.number(int, 1), required=True, metavar="N")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument(
        "--noise",
        type=options.number(float, 0),
        default=0.0,
        metavar="X",
        help="the chance of a random discrete action, or the deviation of noise on continuous ones in [-1, 1]",
    )
    options.add_seed_argument(parser)


def run(args: argparse.Namespace) -> int:
    policy = options.load_policy(args)
    from border_jax.datasets.columns import write_npz
    from border_jax.policies.loading import env_config_of
    from border_jax.policies.rollout import collect
    from border_jax.utils.terminal import format_score

    columns = collect(policy, env_config_of(policy, args.folder), args.episodes, args.noise, args.seed)
    write_npz(args.out, columns)
    rewards = columns["rewards"]
    logger.info(
        "Wrote %s transitions to %s; mean return %s",
        f"{len(rewards):,}",
        args.out,
        format_score(rewards.sum() / args.episodes),
    )
    return 0
