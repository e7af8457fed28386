"""Print final scores, with intervals over seeds."""

import argparse
from pathlib import Path

from border_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run, a folder of runs, or any TensorBoard logs"
    )
    parser.add_argument("--y", default="eval_reward", metavar="TAG", help="default: eval_reward")
    parser.add_argument(
        "--stat",
        choices=("mean", "iqm"),
        help="the mean (default), or the interquartile mean (default with --across)",
    )
    parser.add_argument("--format", choices=("md", "csv", "latex"), default="md", help="default: md")
    parser.add_argument(
        "--label", nargs="+", action="extend", default=[], metavar="NAME", help="one per row, or per RUN"
    )
    options.add_study_arguments(parser)
    parser.add_argument("--against", metavar="LABEL", help="add the probability of improvement over that row")


def run(args: argparse.Namespace) -> int:
    from border_jax.analysis.pooling import load_groups
    from border_jax.analysis.study import load_study
    from border_jax.analysis.tables import final_scores, table_of_runs, table_of_study

    if options.is_study(args):
        study = load_study(args.runs, [args.y], args.label, args.normalize)
        table = table_of_study(study, args.y, args.stat or "iqm", args.format, args.against)
    else:
        scores = {group.name: final_scores(group, args.y) for group in load_groups(args.runs, [args.y], args.label)}
        table = table_of_runs(scores, args.y, args.stat or "mean", args.format, args.against)
    print(table, end="")
    return 0
