"""Score a saved policy, on other episodes than those that chose the best one, or on logged data."""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from border_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("--episodes", type=options.number(int, 1), default=30, metavar="N", help="(default: 30)")
    options.add_seed_argument(parser)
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
    from border_jax.utils.terminal import format_score

    found = estimate(policy, logged_data(args.folder, args.checkpoint, policy, args.dataset), args.seed)
    if args.json:
        print(json.dumps(found._asdict() | {"opt_steps": policy.opt_steps}))
        return
    value, low, high, logged = map(format_score, (found.value, *found.interval, found.logged_value))
    discrete = policy._learner.spec.action.discrete
    agreement = f"same action in {found.agreement:.0%}" if discrete else f"mean distance {found.agreement:.3g}"
    print(f"discounted return {value} (95%: {low} to {high}), against {logged} in the log; {agreement}")


def _in_env(policy: Any, args: argparse.Namespace) -> None:
    from border_jax.core.keys import Stream
    from border_jax.core.types import INFO, RETURN
    from border_jax.policies.evaluator import Evaluator
    from border_jax.policies.loading import env_config_of
    from border_jax.policies.video import record_video
    from border_jax.utils.terminal import format_score, printable

    env = env_config_of(policy, args.folder)
    if args.video:
        record_video(policy, env, args.video, args.seed)
    with closing(Evaluator(env, args.episodes)) as evaluator:
        rows = evaluator._play(policy._learner, policy._state, [args.seed], Stream.TEST)[0]
    returns, info = rows[:, RETURN], dict(zip(env.info_keys, rows[:, INFO:].mean(0).tolist(), strict=True))
    if args.json:
        result = {"mean": returns.mean(), "std": returns.std(), "returns": returns.tolist()}
        print(json.dumps(result | {"opt_steps": policy.opt_steps, "info": info}))
    else:
        figures = [("mean", returns.mean()), ("std", returns.std()), *info.items()]
        scores = ", ".join(f"{name} {format_score(value)}" for name, value in figures)
        print(printable(f"{scores} over {len(returns)} episodes, with the policy of step {policy.opt_steps:,}"))
