"""Arguments and set-up that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_jax.errors import ConfigError
from border_jax.training.compilation_cache import cache_compilations

if TYPE_CHECKING:
    from border_jax.config.experiment_file import ExperimentFile
    from border_jax.policies.policy import Policy


def number(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = float(text)
        if not (math.isfinite(value) and least <= value <= most and kind(value) == value):
            limit = "or more" if most == math.inf else f"to {most}"
            raise argparse.ArgumentTypeError(
                f"expected {'an integer' if kind is int else 'a number'} of {least} {limit}"
            )
        return kind(value)

    parse.__name__ = "number"
    return parse


def add_experiment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or the name of a preset")
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="such as agent.hidden=[64,64]")


def read_experiment(args: argparse.Namespace) -> "ExperimentFile":
    from border_jax.config import experiment_file
    from border_jax.config.overrides import parse_overrides

    return experiment_file.read_experiment(args.config, parse_overrides(args.overrides))


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a run folder")
    parser.add_argument("--checkpoint", default="best", metavar="best|last|STEP", help="(default: best)")
    parser.add_argument("--seed-index", type=int, default=0, metavar="I", help="which of a run's seeds (default: 0)")


def add_seed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=number(int, 0, 2**32 - 1), default=0, metavar="N", help="of the episodes (default: 0)"
    )


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--across", choices=("env",), help="keep tasks apart, and add their aggregate")
    parser.add_argument("--normalize", type=Path, metavar="FILE.csv", help="with --across: the columns env,low,high")


def is_study(args: argparse.Namespace) -> bool:
    if args.normalize and not args.across:
        raise ConfigError("needs --across env", "--normalize")
    return bool(args.across)


def load_policy(args: argparse.Namespace) -> "Policy":
    cache_compilations()
    from border_jax.policies import loading

    return loading.load_policy(args.folder, args.checkpoint, args.seed_index)
