"""Answer requests for decisions over HTTP, and with --learn go on learning from their rewards."""

import argparse
import logging
import os
import signal
import sys
from contextlib import closing
from typing import Any

from border_jax.cli import options
from border_jax.errors import ConfigError, import_extra

logger = logging.getLogger(__name__)
_NEED_LEARN = ("out", "fallback", "share", "reward_timeout", "default_reward", "overrides")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser, meaning="a run folder, which is never changed")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs a token in BORDER_JAX_TOKEN",
    )
    parser.add_argument(
        "--port", type=options.number(int, 0, 65_535), default=8000, help="the port to listen on (default: 8000)"
    )
    learning = parser.add_argument_group("learning")
    learning.add_argument("--learn", action="store_true", help="explore, log each decision, and learn from the rewards")
    learning.add_argument("--out", metavar="DIR", help="the live run's folder; the same command continues it")
    learning.add_argument(
        "--fallback", metavar="POLICY", help="the rule or run that decides the episodes that the learner does not"
    )
    learning.add_argument(
        "--share",
        type=options.number(float, 0, 1),
        metavar="X",
        help="fix the learner's share of the episodes; with 0 it learns without deciding",
    )
    learning.add_argument(
        "--reward-timeout", type=float, metavar="SECONDS", help="close a decision that has had no reward for this long"
    )
    learning.add_argument("--default-reward", type=float, metavar="X", help="the reward that such a decision gets")
    learning.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help="the learner's settings")


def run(args: argparse.Namespace) -> int:
    if args.learn and not args.out:
        raise ConfigError("needs --out DIR, the folder for its log and its run", "--learn")
    for key in _NEED_LEARN if not args.learn else ():
        if getattr(args, key) not in (None, []):
            raise ConfigError("needs --learn", "KEY=VALUE" if key == "overrides" else f"--{key.replace('_', '-')}")
    service, token = import_extra("border_jax.live.service", "serve"), os.environ.get("BORDER_JAX_TOKEN", "").strip()
    with service.bind(args.host, args.port, token) as listener:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # This is how a service is meant to end.
        with closing(_decider(args)) as live:
            try:
                service.serve(live, listener, token)
            finally:
                logger.info("Stopping%s", f"; the same command continues {args.out}" if args.learn else "")
    return 0


def _decider(args: argparse.Namespace) -> Any:
    policy = options.load_policy(args)
    from border_jax.config.overrides import parse_overrides
    from border_jax.live.fixed_policy import FixedPolicy
    from border_jax.live.live import Live

    if not args.learn:
        return FixedPolicy(policy)
    start = {"init_from.checkpoint": args.checkpoint, "init_from.seed_index": args.seed_index}
    return Live(
        args.out,
        init_from=args.folder,
        config=start | parse_overrides(args.overrides),
        fallback=args.fallback and _fallback(args, policy),
        share="auto" if args.share is None else args.share,
        reward_timeout=args.reward_timeout,
        default_reward=args.default_reward,
    )


def _fallback(args: argparse.Namespace, policy: Any) -> Any:
    import numpy as np

    from border_jax.config.base import within
    from border_jax.judging.comparison import find_rival, with_constant_found
    from border_jax.judging.simple_rules import AtRandom

    with within("--fallback"):
        ((_, rival),) = with_constant_found(policy, [("", find_rival(args.fallback, args.trust_code))], seed=0)
        if isinstance(rival, str):
            raise ConfigError("stands for a log's own actions, and cannot decide new ones")
    return AtRandom(policy.spec, np.random.default_rng()) if rival is None else rival
