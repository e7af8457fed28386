"""Gathering what the report says."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jinja2
import numpy as np

from border_jax.analysis.curves import pooled_curve
from border_jax.analysis.pooling import load_logs
from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.store import local_copy
from border_jax.core.keys import Stream
from border_jax.errors import ConfigError
from border_jax.judging.comparison import LOGGED, RANDOM, Rival, compare, player_in
from border_jax.judging.estimates.estimate import best_evidence, estimate
from border_jax.judging.estimates.log import Log, log_for
from border_jax.judging.report import charts
from border_jax.judging.report.behaviour import MOST_STATES, Behaviour, outputs
from border_jax.policies.policy import Policy
from border_jax.policies.rollout import Played, Rollout
from border_jax.utils.dotted import flatten
from border_jax.utils.files import write_text
from border_jax.utils.secrets import without_secrets
from border_jax.utils.terminal import printable

logger = logging.getLogger(__name__)

_MOST_OUTPUTS, _FEATURES_DRAWN, _EPISODES_WATCHED = 4, 3, 8
_WORDS = {RANDOM: "random actions", LOGGED: "the logged decisions"}
Rivals = Sequence[tuple[str, Rival]]


class Evidence(NamedTuple):
    scores: dict[str, Any]
    behaviour: Behaviour
    episode: list[str]  # These are charts.


def write_report(
    run: str, policy: Policy, rivals: Rivals, dataset: Path | None, out: Path, episodes: int, seed: int
) -> None:
    info = read_run(run, "last", lambda found: found.info, "policy")
    if not (dataset or info["eval_env"]):
        dataset = Path(policy.dataset_info.get("path") or "")
        if not dataset.expanduser().is_file():
            raise ConfigError(f"is required, since the run has no env, and its own {dataset} is not here", "--dataset")
    usual: Rivals = [*([(LOGGED, "logged")] if dataset else []), (RANDOM, None)]  # type: ignore[list-item]
    rivals = [*rivals, *(own for own in usual if own[0] not in (name.lower() for name, _ in rivals))]
    log = dataset and log_for(policy, dataset)
    evidence = _from_log(policy, log, rivals, seed) if log else _from_env(policy, rivals, episodes, seed)
    scores, behaviour = evidence.scores, evidence.behaviour
    against = [own | best_evidence(own) | {"name": _WORDS.get(own["name"], own["name"])} for own in scores["against"]]
    for rival in against:
        low, high = rival["interval"] or (np.nan, np.nan)
        rival["finding"] = "better" if low > 0 else "worse" if high < 0 else "unclear" if low <= high else "unknown"
    importance = [pair for pair in behaviour.importance() if pair[1] > 0]
    shares = [(feature.name, share) for feature, share in importance]
    along = []
    for feature in [own for own, _ in importance if own.shown and own.places][:_FEATURES_DRAWN]:
        levels, actions = behaviour.along(feature)
        along += [charts.along(feature.name, levels, output) for output in list(zip(*actions, strict=True))[:2]]
    summary, curve = _training(run)
    config, known = info["config"], [rival for rival in against if rival["interval"]]
    page = _template().render(
        name=without_secrets(run),
        task=(config["env"] or {}).get("id") or (config["env"] or {}).get("entry_point") or dataset,
        policy=policy,
        scores=scores,
        log=log,
        against=against,
        summary=summary,
        seeds=info["seeds"],
        leads=known and charts.leads(known),
        curve=curve,
        use=list(map(charts.use, behaviour.used[:_MOST_OUTPUTS])),
        importance=shares and charts.shares(shares, "share of all changes of action"),
        along=along,
        episode=evidence.episode,
        settings=[
            (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for key, value in flatten(without_secrets(config), ())
            if value not in (None, [], {})
        ],
    )
    write_text(out, page)


def _template() -> jinja2.Template:
    def number(value: float | None) -> str:
        return "unknown" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    templates = jinja2.Environment(
        autoescape=True, finalize=lambda x: printable(x) if type(x) is str else x, undefined=jinja2.StrictUndefined
    )
    templates.filters["number"] = number
    return templates.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))


def _training(run: str) -> tuple[dict[str, Any], str | None]:
    summary: dict[str, Any] = {}
    with local_copy(run, "tensorboard") as folder:
        with suppress(OSError, ValueError):
            summary = json.loads((folder / "summary.json").read_bytes())
        for tag, x, labels in (
            ("eval_reward", "env_steps", ("steps in the environment", "score")),
            ("eval_reward", "step", ("training steps", "score")),
            ("loss_critic", "step", ("training steps", "error of its predictions")),
            ("loss_actor", "step", ("training steps", "training loss")),
        ):
            with suppress(ConfigError):
                if x == "step" or summary.get("env_steps"):
                    curve = pooled_curve("the policy", load_logs([folder / "tensorboard"], [tag]), x, tag)
                    return summary, charts.learning(curve, *labels)
    return summary, None


def _from_env(policy: Policy, rivals: Rivals, episodes: int, seed: int) -> Evidence:
    spec, scores = policy.spec, compare(policy, rivals, episodes, seed)
    played = {"the policy": _play(policy, policy, _EPISODES_WATCHED, seed)}
    played[rivals[0][0]] = _play(policy, rivals[0][1], 1, seed)
    seen, memories = [], []
    for steps in played["the policy"]:
        memory = policy.actor.reset(1)
        for step in steps:
            seen.append(step.obs)
            memories.append(None if memory is None else memory[0])
            if memory is not None:
                after = policy.actor.compiled_act(policy.state, memory, jax.tree.map(lambda x: x[None], step.obs))[1]
                memory = policy.actor.observe(np.asarray(after), step.outcome.reward)
    rows = np.random.default_rng(0).permutation(len(seen))[:MOST_STATES]
    obs, memory = jax.tree.map(lambda *parts: np.stack(parts), *((seen[row], memories[row]) for row in rows))
    firsts = {_WORDS.get(name, name): steps for name, (steps, *_) in played.items()}
    totals = {name: np.cumsum([step.outcome.reward for step in steps]) for name, steps in firsts.items()}
    actions = {name: spec.action.stacked([step.action for step in steps]) for name, steps in firsts.items()}
    episode = [charts.side_by_side(totals, "reward so far"), *_action_charts(policy, actions)]
    return Evidence(scores, Behaviour(policy, obs, memory), episode)


def _play(policy: Policy, rival: Rival, count: int, seed: int) -> list[list[Played]]:
    player, env, spec = player_in(rival, policy.env_config, policy.spec)
    episodes: list[list[Played]] = [[] for _ in range(count)]

    def keep(step: Played) -> None:
        episodes[step.episode].append(step._replace(raw=None, outcome=step.outcome._replace(raw=None)))

    with closing(Rollout(env, spec, count)) as rollout:
        rollout.play(player, [seed], Stream.TEST, range(count), policy.episode_cutoff, keep)
    return episodes


def _from_log(policy: Policy, log: Log, rivals: Rivals, seed: int) -> Evidence:
    scores, spec = estimate(policy, log, rivals, seed), log.dataset.spec
    rows = np.random.default_rng(0).permutation(len(log.dataset))[:MOST_STATES]
    obs = log.observations(rows)
    longest, (name, rival) = log.episode == log.episode[log.step.argmax()], rivals[0]
    actions = {
        "the policy": log.actions_of(policy, seed),
        _WORDS.get(name, name): log.logged_actions() if rival == LOGGED else log.actions_of(rival, seed),
    }
    in_episode = {name: spec.action.to_env(own.now[longest]) for name, own in actions.items()}
    episode = _action_charts(policy, in_episode) if log.step.any() else []
    return Evidence(scores | {"mean": scores["value"]}, Behaviour(policy, obs, None), episode)


def _action_charts(policy: Policy, actions: dict[str, Any]) -> list[str]:
    spec = policy.spec
    each = [outputs(spec.action, own, spec.table.actions if spec.table else ()) for own in actions.values()]
    return [
        charts.side_by_side({name: own.values for name, own in zip(actions, pair, strict=True)}, pair[0].name)
        for pair in list(zip(*each, strict=True))[: _MOST_OUTPUTS - 1]
    ]
