"""Search for better settings, or continue that search, and say whether they help."""

import argparse
import sys
from contextlib import redirect_stdout

from border_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_experiment_arguments(parser)
    parser.add_argument(
        "--trials", type=options.number(int, 1), required=True, metavar="N", help="how many settings to try"
    )
    parser.add_argument(
        "--space",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=RANGE",
        help="the values to try, as [a, b, c] or {low: 1e-5, high: 1e-2, log: true} (default: the agent's own)",
    )
    options.add_jobs_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from border_jax.config.overrides import parse_overrides
    from border_jax.sweeps.grid import parse_grid
    from border_jax.sweeps.tune import tune
    from border_jax.utils.terminal import printable

    options.import_from_here()
    overrides, space = parse_overrides(args.overrides), parse_grid(args.space)
    with redirect_stdout(sys.stderr):  # Ray prints its errors
        result = tune(
            args.config, overrides, trials=args.trials, out=args.out, space=space, jobs=args.jobs, ray=args.ray
        )
    print(printable(f"{result['conclusion']}. The config to use is {args.out}/best.yaml"))
    return 0
