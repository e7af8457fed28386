"""Train every combination of a grid, or continue those runs, and print their scores."""

import argparse
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from border_jax.cli import options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_experiment_arguments(parser)
    parser.add_argument(
        "--grid",
        nargs="+",
        action="extend",
        required=True,
        metavar="KEY=[A,B]",
        help="the values to combine, such as 'seed=[0,1,2]'",
    )
    options.add_jobs_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from border_jax.config.overrides import parse_overrides
    from border_jax.sweeps.grid import parse_grid
    from border_jax.sweeps.sweep import sweep

    options.import_from_here()
    overrides, grid = parse_overrides(args.overrides), parse_grid(args.grid)
    with redirect_stdout(sys.stderr):  # Ray prints its errors
        results = sweep(args.config, overrides, grid=grid, out=args.out, jobs=args.jobs, ray=args.ray)
    _print_scores(results, Path(args.config).stem)
    if failed := [result for result in results if result["status"] == "failed"]:
        logger.error("%d of %d runs failed; the same command tries them again", len(failed), len(results))
    return int(bool(failed))


def _print_scores(results: list[dict[str, Any]], name: str) -> None:
    import numpy as np

    from border_jax.analysis.pooling import Method, partition
    from border_jax.analysis.study import ONLY_TASK
    from border_jax.analysis.tables import ScoreTable
    from border_jax.sweeps.grid import describe_method

    def method(result: dict[str, Any]) -> Method:
        unfinished = "" if result["status"] == "finished" else result["status"]
        return Method(describe_method(result["grid"]) or name, unfinished)

    shown = (result for result in results if result["status"] != "finished" or result["eval_reward"] is not None)
    scores = {
        row: {ONLY_TASK: np.hstack([np.array(run.get("eval_reward"), float) for run in runs])}
        for row, runs in partition(shown, method).items()
    }
    if scores:
        print(ScoreTable(scores, "eval_reward").format("md"), end="")
