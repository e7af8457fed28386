"""Write one HTML page on how good a saved policy is, and on what it does."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options
from border_jax.errors import import_extra
from border_jax.utils.files import refuse_other_format

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    options.add_changed_env_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.html", help="the page to write")
    options.add_against_argument(parser)
    parser.add_argument(
        "--dataset", type=Path, metavar="FILE", help="judge from this log (default: the env, or else the run's own log)"
    )
    options.add_episodes_argument(parser, fewest=2)
    options.add_seed_argument(parser)


def run(args: argparse.Namespace) -> int:
    policy, page = options.load_policy(args), import_extra("border_jax.judging.report.page", "plot")
    (policy, grid), rivals = options.changed_env(args, policy), options.find_rivals(args)
    options.protect_inputs(args.out, args, policy, args.dataset)
    refuse_other_format(args.out, {".html": "a web page", ".htm": "the same"})
    page.write_report(args.folder, policy, rivals, args.dataset, args.out, args.episodes, args.seed, grid)
    logger.info("Wrote %s", args.out)
    return 0
