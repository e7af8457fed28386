"""Write a saved policy as ONNX, or as a file that runs on NumPy alone."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx|FILE.npz")


def run(args: argparse.Namespace) -> int:
    policy = options.load_policy(args)
    from border_jax.config.base import reading
    from border_jax.errors import import_extra
    from border_jax.policies.export import export_policy

    export = export_policy
    if args.out.suffix.lower() == ".onnx":
        export = import_extra("border_jax.policies.onnx.export", "onnx").export_onnx
    with reading(args.folder):
        export(policy, args.out)
    logger.info("Wrote the policy of step %s to %s", f"{policy.opt_steps:,}", args.out)
    return 0
