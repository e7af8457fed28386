"""Write a table's rows again, each with a saved policy's action."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options
from border_jax.errors import import_extra

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV or Parquet, with the observations' columns")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.csv|FILE.parquet", help="the table to write")


def run(args: argparse.Namespace) -> int:
    policy = options.load_policy(args)
    options.protect_inputs(args.out, args, policy, args.file)
    count = import_extra("border_jax.policies.predicting", "offline").predict(policy, args.file, args.out)
    logger.info("Wrote %s rows to %s", f"{count:,}", args.out)
    return 0
