"""Score a saved policy on new episodes, or estimate its return from logged data."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from border_jax.cli import options
from border_jax.utils.terminal import format_interval, format_score, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy_arguments(parser)
    options.add_changed_env_arguments(parser)
    options.add_episodes_argument(parser, fewest=1)
    options.add_seed_argument(parser)
    options.add_against_argument(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--video", type=Path, metavar="FILE", help="record a video of an episode, as .mp4 or .gif")
    either.add_argument("--dataset", type=Path, metavar="FILE", help="estimate the discounted return from logged data")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    policy, grid = options.changed_env(args, options.load_policy(args))
    if args.dataset:
        _on_dataset(policy, args)
    else:
        _in_env(policy, grid, args)
    return 0


def _on_dataset(policy: Any, args: argparse.Namespace) -> None:
    from border_jax.judging.estimates.estimate import estimate
    from border_jax.judging.estimates.log import log_for

    log, space = log_for(policy, args.dataset), policy.spec.action
    found = estimate(policy, log, options.find_rivals(args), args.seed)
    if args.json:
        print(json.dumps(found))
        return

    def figure(entry: Any, key: str) -> str:
        return "unknown" if entry[key] is None else format_score(entry[key]) + format_interval(entry["interval"])

    agreement = (
        f"same choice in {found['agreement']:.0%}" if space.discrete else f"mean distance {found['agreement']:.3g}"
    )
    episodes = log.description
    logged = "an unknown one" if found["logged_value"] is None else format_score(found["logged_value"])
    lines = [f"discounted return {figure(found, 'value')}, against {logged} in the log; {agreement}; on {episodes}"]
    if weighted := found.get("weighted"):
        effective = f"{weighted['effective_episodes']:,.0f} effective episodes"
        lines.append(f"weighted by the propensities {figure(weighted, 'value')}, from {effective}")
    lines += _costs(found, "")
    for rival in found["against"]:
        mean = "unknown" if rival["mean"] is None else format_score(rival["mean"])
        more = f"; weighted {figure(rival['weighted'], 'difference')}" if "weighted" in rival else ""
        lines.append(f"{_label(rival)}: {mean}; ours minus theirs {figure(rival, 'difference')}{more}")
        lines += _costs(rival, "  ")
    print(printable("\n".join(lines)))


def _in_env(policy: Any, grid: dict[str, Any], args: argparse.Namespace) -> None:
    from border_jax.judging.changed_envs import over_grid
    from border_jax.judging.comparison import compare
    from border_jax.policies.video import record_video

    rivals = options.find_rivals(args)
    cells = {"grid": over_grid(policy, grid, rivals, args.episodes, args.seed)} if grid else {}
    if args.video:
        record_video(policy, policy.env_config, args.video, args.seed)
    result: dict[str, Any] = compare(policy, rivals, args.episodes, args.seed) | cells
    if args.json:
        print(json.dumps(result))
        return
    figures = {"std": result["std"]}
    for name, value in result["info"].items():
        if name.removeprefix("total_") in policy.spec.limits and name not in policy.env_config.info_keys:
            continue  # It has a line of its own.
        figures[f"last step's {name}" if name in policy.env_config.info_keys else name.replace("_", " ", 1)] = value
    lines = [
        f"mean {format_score(result['mean'])}{format_interval(result['interval'])}, "
        f"{', '.join(f'{name} {format_score(value)}' for name, value in figures.items())} over {args.episodes} "
        f"episodes, with the policy of step {policy.opt_steps:,}",
        *_costs(result, ""),
        *_compared(result, ""),
    ]
    for cell in result.get("grid", ()):
        settings = " ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in cell["settings"].items())
        lines.append(f"{settings}: mean {format_score(cell['mean'])}{format_interval(cell['interval'])}")
        lines += [*_costs(cell, "  "), *_compared(cell, "  ")]
    print(printable("\n".join(lines)))


def _label(rival: dict[str, Any]) -> str:
    return rival["name"] + (f" ({rival['action']})" if "action" in rival else "")


def _compared(scores: dict[str, Any], indent: str) -> Iterator[str]:
    for rival in scores["against"]:
        difference = format_score(rival["difference"]) + format_interval(rival["interval"])
        yield f"{indent}{_label(rival)}: mean {format_score(rival['mean'])}; ours minus theirs {difference}"
        yield from _costs(rival, f"{indent}  ")


def _costs(scores: dict[str, Any], indent: str) -> list[str]:
    from border_jax.judging.costs import in_words

    return [indent + in_words(name, own) for name, own in scores.get("constraints", {}).items()]
