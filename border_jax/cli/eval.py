"""Score a saved policy, on other episodes than those that chose the best one."""

import argparse
import json
from contextlib import closing
from pathlib import Path

from border_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    parser.add_argument("--episodes", type=options.number(int, 1), default=30, metavar="N", help="(default: 30)")
    options.add_seed_argument(parser)
    parser.add_argument("--video", type=Path, metavar="FILE", help="film an episode, as .mp4 or .gif")
    parser.add_argument("--json", action="store_true", help="print mean, std and returns as JSON")


def run(args: argparse.Namespace) -> int:
    policy = options.load_policy(args)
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
    return 0
