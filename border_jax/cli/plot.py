"""Draw learning curves, each with a band over its seeds."""

import argparse
import logging
from pathlib import Path

from border_jax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logdirs",
        nargs="+",
        type=Path,
        metavar="LOGDIR",
        help="a run, a folder of runs, or any TensorBoard logs",
    )
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="a .png, .svg or .pdf file")
    parser.add_argument("--y", default="eval_reward", metavar="TAG", help="the series to draw (default: eval_reward)")
    parser.add_argument("--x", default="step", metavar="TAG", help="step (the default), or a tag such as env_steps")
    parser.add_argument(
        "--label",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="a name for each curve, or for each LOGDIR",
    )
    parser.add_argument("--title", default="", metavar="TEXT", help="the figure's title")
    parser.add_argument("--xlabel", metavar="TEXT", help="the label of the x axis (default: its tag)")
    parser.add_argument("--ylabel", metavar="TEXT", help="the label of the y axis (default: its tag)")
    options.add_study_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from border_jax.analysis.curves import needed_tags
    from border_jax.analysis.figures import check_figure_path, save_figure
    from border_jax.analysis.study import load_study

    check_figure_path(args.out)
    tags = needed_tags(args.x, args.y)
    xlabel = args.x if args.xlabel is None else args.xlabel
    ylabel = "normalized " * bool(args.normalize) + args.y if args.ylabel is None else args.ylabel
    study = load_study(args.logdirs, tags, args.label, options.is_study(args), args.normalize)
    save_figure(args.out, study, args.x, args.y, xlabel, ylabel, args.title)
    logger.info("Wrote %s", args.out)
    return 0
