"""Score a saved policy, on other episodes than those that chose the best one, or on logged data."""

import argparse
import json
from pathlib import Path
from typing import Any

from border_jax.cli import options
from border_jax.errors import ConfigError
from border_jax.utils.terminal import format_interval, format_score, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("--episodes", type=options.number(int, 1), default=30, metavar="N", help="(default: 30)")
    options.add_seed_argument(parser)
    options.add_against_argument(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--video", type=Path, metavar="FILE", help="film an episode, as .mp4 or .gif")
    either.add_argument("--dataset", type=Path, metavar="FILE", help="estimate the discounted return from logged data")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    (_on_dataset if args.dataset else _in_env)(options.load_policy(args), args)
    return 0


def _on_dataset(policy: Any, args: argparse.Namespace) -> None:
    from border_jax.policies.fitted_q import estimate
    from border_jax.policies.loading import logged_data
    from border_jax.spaces import ChoiceActions

    if args.against:
        raise ConfigError("needs an env, so it does not combine with --dataset", "--against")
    found = estimate(policy, logged_data(args.folder, args.checkpoint, policy, args.dataset), args.seed)
    if args.json:
        print(json.dumps(found._asdict() | {"opt_steps": policy.opt_steps}))
        return
    discrete, logged = isinstance(policy.spec.action, ChoiceActions), format_score(found.logged_value)
    agreement = f"same action in {found.agreement:.0%}" if discrete else f"mean distance {found.agreement:.3g}"
    value = "unknown" if found.value is None else format_score(found.value) + format_interval(found.interval)
    print(f"discounted return {value}, against {logged} in the log; {agreement}")


def _in_env(policy: Any, args: argparse.Namespace) -> None:
    from border_jax.policies.comparison import compare
    from border_jax.policies.video import record_video

    if args.video:
        record_video(policy, policy.env_config, args.video, args.seed)
    result = compare(policy, options.find_rivals(args), args.episodes, args.seed)
    if args.json:
        print(json.dumps(result))
        return
    figures = "".join(f", {name} {format_score(x)}" for name, x in [("std", result["std"]), *result["info"].items()])
    lines = [
        f"mean {format_score(result['mean'])}{format_interval(result['interval'])}{figures} over {args.episodes} "
        f"episodes, with the policy of step {policy.opt_steps:,}"
    ]
    for rival in result["against"]:
        difference = format_score(rival["difference"]) + format_interval(rival["interval"])
        lines.append(f"{rival['name']}: mean {format_score(rival['mean'])}; ours minus theirs {difference}")
    print(printable("\n".join(lines)))
