"""Arguments and set-up that several commands share."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_jax.errors import ConfigError
from border_jax.training.compilation_cache import cache_compilations
from border_jax.utils.files import refuse_overwriting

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
    parser.add_argument(
        "config", metavar="CONFIG", help="an env (Acrobot-v1, module:make_env), a YAML file or a preset"
    )
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings to change, such as agent.hidden=[64,64]"
    )


def import_from_here() -> None:
    """Make the user's own modules in the working folder importable.

    Last, so that a file there never stands in for a library.
    """
    sys.path.append(str(Path.cwd()))


def read_experiment(args: argparse.Namespace) -> "ExperimentFile":
    from border_jax.config import experiment_file
    from border_jax.config.overrides import parse_overrides

    import_from_here()
    return experiment_file.read_experiment(args.config, parse_overrides(args.overrides))


def add_policy_arguments(parser: argparse.ArgumentParser, name: str = "RUN", meaning: str = "a run folder") -> None:
    parser.add_argument("folder", metavar=name, help=meaning)
    parser.add_argument(
        "--checkpoint", default="best", metavar="best|last|STEP", help="which policy to load (default: best)"
    )
    parser.add_argument("--seed-index", type=int, default=0, metavar="I", help="which of a run's seeds (default: 0)")
    parser.add_argument(
        "--trust-code", action="store_true", help="allow the run to import and call any code that it names"
    )


def add_jobs_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder in which each run gets its own")
    parser.add_argument(
        "--jobs",
        type=number(int, 1),
        metavar="N",
        help="how many runs train at a time (default: 1, or with --ray as many as the cluster holds)",
    )
    parser.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="run on that Ray cluster, or on a new local one"
    )


def add_episodes_argument(parser: argparse.ArgumentParser, fewest: int) -> None:
    parser.add_argument(
        "--episodes", type=number(int, fewest), default=30, metavar="N", help="how many episodes to play (default: 30)"
    )


def add_seed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=number(int, 0, 2**32 - 1), default=0, metavar="N", help="the seed of the episodes (default: 0)"
    )


def add_against_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]POLICY",
        help="compare with a run, `random`, `constant`, a rule as module:function, or a dataset's `logged`",
    )


def add_changed_env_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides", metavar="env.KEY=VALUE", nargs="*", default=[], help="settings of the env to change before scoring"
    )
    parser.add_argument(
        "--grid",
        nargs="+",
        action="extend",
        default=[],
        metavar="env.KEY=[A,B]",
        help="also score on each combination of these values",
    )


def changed_env(args: argparse.Namespace, policy: "Policy") -> tuple["Policy", dict[str, Any]]:
    """Return the policy in the env that the arguments describe, and the grid that they ask for."""
    from border_jax.config.overrides import parse_overrides
    from border_jax.judging.changed_envs import in_changed_env

    if args.dataset and (args.overrides or args.grid):
        raise ConfigError("does not combine with changes to the env, since a log cannot be played again", "--dataset")
    return in_changed_env(policy, parse_overrides(args.overrides)), parse_overrides(args.grid)


def _name_and_policy(given: str) -> tuple[str, str]:
    """A folder's own name may have an equals sign, as those of a sweep do."""
    name, equals, policy = given.partition("=")
    if not (equals and name) or "://" in name or Path(given).expanduser().is_dir():
        return given, given
    if name.lower().startswith("env."):
        raise ConfigError(f"takes policies, so put {given} before it", "--against")
    return name, policy


def find_rivals(args: argparse.Namespace) -> list[tuple[str, Any]]:
    from border_jax.judging.comparison import find_rival

    return [(name, find_rival(policy, args.trust_code)) for name, policy in map(_name_and_policy, args.against)]


def protect_inputs(out: Path, args: argparse.Namespace, policy: "Policy | None", *files: Any) -> None:
    """Refuse to write over one of those files, or over a run, its dataset or a rule that the command reads."""
    from border_jax.training.run_folder.folder import OWN_NAMES

    rivals = [_name_and_policy(given)[1] for given in getattr(args, "against", ())]
    named = [args.folder, *rivals, getattr(args, "policy", None) or ""]
    of_runs = [Path(run, name) for run in named if run for name in OWN_NAMES]
    rules = [getattr(sys.modules.get(name.partition(":")[0]), "__file__", None) for name in named]
    logs = map(policy.dataset_info.get, ("path", "file")) if policy else ()
    refuse_overwriting(out, [*files, *of_runs, *rules, *logs])


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--across", choices=("env",), help="keep tasks apart, and add their aggregate")
    parser.add_argument(
        "--normalize",
        type=Path,
        metavar="FILE.csv",
        help="with --across, each task's range of scores, in the columns env, low and high",
    )


def is_study(args: argparse.Namespace) -> bool:
    if args.normalize and not args.across:
        raise ConfigError("needs --across env", "--normalize")
    return bool(args.across)


def load_policy(args: argparse.Namespace) -> "Policy":
    cache_compilations()
    from border_jax.policies import loading

    if args.trust_code or not Path.cwd().is_relative_to(Path(args.folder).expanduser().resolve()):
        import_from_here()
    return loading.load_policy(args.folder, args.checkpoint, args.seed_index, trust_code=args.trust_code)
