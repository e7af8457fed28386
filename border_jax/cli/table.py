"""Print final scores, with intervals over seeds."""

import argparse
from pathlib import Path

from border_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run, a folder of runs, or any TensorBoard logs"
    )
    parser.add_argument(
        "--y", default="eval_reward", metavar="TAG", help="the series that gives the scores (default: eval_reward)"
    )
    parser.add_argument(
        "--stat",
        choices=("mean", "iqm"),
        help="the mean (default), or the interquartile mean (default with --across)",
    )
    parser.add_argument(
        "--format", choices=("md", "csv", "latex"), default="md", help="the table's format (default: md)"
    )
    parser.add_argument(
        "--label", nargs="+", action="extend", default=[], metavar="NAME", help="a name for each row, or for each RUN"
    )
    options.add_study_arguments(parser)
    parser.add_argument("--against", metavar="LABEL", help="add the probability of improvement over that row")


def run(args: argparse.Namespace) -> int:
    from border_jax.analysis.study import load_study
    from border_jax.analysis.tables import ScoreTable

    study = load_study(args.runs, [args.y], args.label, options.is_study(args), args.normalize)
    stat = args.stat or ("iqm" if study.tasks else "mean")
    table = ScoreTable(study.final_scores(args.y), args.y, stat, args.against, study.tasks, bool(args.normalize))
    print(table.format(args.format), end="")
    return 0
