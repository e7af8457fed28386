"""Write a saved policy as ONNX, or as a file that runs on NumPy alone."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE.onnx|FILE.npz",
        help="the file to write, whose ending chooses the format",
    )
    parser.add_argument(
        "--batch",
        type=options.number(int, 1),
        metavar="N",
        help="give an ONNX file fixed shapes, for batches of N observations",
    )


def run(args: argparse.Namespace) -> int:
    policy = options.load_policy(args)
    from border_jax.config.base import reading

    options.protect_inputs(args.out, args, policy)
    with reading(args.folder):
        policy.export(args.out, args.batch)
    logger.info("Wrote the policy of step %s to %s", f"{policy.opt_steps:,}", args.out)
    return 0
