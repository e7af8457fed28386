"""Print final scores, with intervals over seeds."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run, a folder of runs, or any TensorBoard logs"
    )
    parser.add_argument("--y", default="eval_reward", metavar="TAG", help="default: eval_reward")
    parser.add_argument(
        "--stat",
        choices=("mean", "iqm"),
        default="mean",
        help="the mean (default), or the interquartile mean",
    )
    parser.add_argument("--format", choices=("md", "csv", "latex"), default="md", help="default: md")
    parser.add_argument(
        "--label", nargs="+", action="extend", default=[], metavar="NAME", help="one per row, or per RUN"
    )


def run(args: argparse.Namespace) -> int:
    from border_jax.analysis.pooling import load_groups
    from border_jax.analysis.tables import FORMATS, final_score

    rows = [final_score(group, args.y, args.stat) for group in load_groups(args.runs, [args.y], args.label)]
    print(FORMATS[args.format](rows, args.y, args.stat), end="")
    return 0
