"""One page that says whether a policy is better than its rivals, what it does, and whether more training would help."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from border_jax.analysis.curves import pooled_curve
from border_jax.analysis.pooling import load_logs
from border_jax.checkpoint.lookup import read_run
from border_jax.checkpoint.store import local_copy
from border_jax.datasets.live_log import is_live, opened, tally
from border_jax.errors import ConfigError
from border_jax.judging.changed_envs import over_grid
from border_jax.judging.comparison import CONSTANT, LOGGED, RANDOM, Rivals, find_rival
from border_jax.judging.costs import broken
from border_jax.judging.estimates.log import log_for
from border_jax.judging.live_comparison import Comparison
from border_jax.judging.names import plain
from border_jax.judging.report import charts
from border_jax.judging.report.evidence import from_env, from_log
from border_jax.judging.report.standing import Standing, in_words, standings
from border_jax.judging.report.what_it_does import charts_of
from border_jax.policies.policy import Policy
from border_jax.utils.dotted import flatten
from border_jax.utils.files import write_text
from border_jax.utils.secrets import without_secrets
from border_jax.utils.terminal import printable

_MOST_LINES = 3
_FAR_BELOW = 3  # A rival's line is not drawn if it would stretch the curve's axis so many times.


def write_report(
    run: str,
    policy: Policy,
    rivals: Rivals,
    dataset: Path | None,
    out: Path,
    episodes: int,
    seed: int,
    grid: Mapping[str, Any] | None = None,
) -> None:
    """Write the page. The first of the `rivals` stands for what the user does now. The usual ones are added."""
    info = read_run(run, "last", lambda found: found.info, "policy")
    if not (dataset or info["eval_env"]):
        dataset = Path(run if is_live(run) else policy.dataset_info.get("path") or "")
        if not (dataset.expanduser().is_file() or is_live(dataset)):
            raise ConfigError(f"is required, since the run has no env, and its own {dataset} is not here", "--dataset")
    usual = [(name, find_rival(name)) for name in (*[LOGGED] * bool(dataset), CONSTANT, RANDOM)]
    rivals = [*rivals, *(own for own in usual if all(own[1] != rival for _, rival in rivals))]
    cells = over_grid(policy, grid, rivals[:1], episodes, seed) if grid else []
    log = dataset and log_for(policy, dataset)
    evidence = from_log(policy, log, rivals, seed) if log else from_env(policy, rivals, episodes, seed)

    names, rows = evidence.behaviour.names, standings(evidence.scores)
    rules = evidence.rules and (evidence.rules[0].in_words(names), evidence.rules[1], rows.pop())
    columns = log.config.columns if log and log.config else None
    unit = f"discounted {columns.rewards if columns else 'reward'}" if log else names.reward
    is_as_trained = not log and without_secrets(policy.env_config.to_dict()) == info["eval_env"]
    summary, curve = _training(run, evidence.scores["against"][: len(rows)] if is_as_trained else [], names.reward)
    page = _template().render(
        name=without_secrets(run),
        task=dataset or policy.env_config.name,
        opt_steps=policy.opt_steps,
        scores=evidence.scores,
        log=log,
        unit=unit,
        rows=rows,
        leads=[row.chart(unit) for row in rows if row.interval],
        grid=[(_as_text(cell["settings"]), standings(cell)[0]) for cell in cells],
        rules=rules,
        behaviour=charts_of(evidence.behaviour),
        episode=evidence.episode,
        summary=summary,
        seeds=info["seeds"],
        spenders=[
            ("The policy", evidence.scores),
            *zip((row.rival for row in rows), evidence.scores["against"], strict=False),
        ],
        broken=broken(evidence.scores.get("constraints", {})),
        live=_live_standing(Path(run)) if is_live(run) else None,
        curve=curve,
        changes=[] if log or is_as_trained else _changes(policy, info["eval_env"]),
        settings=_as_text(info["config"]),
    )
    write_text(out, page)


def _live_standing(folder: Path) -> Standing | None:
    """Return how a live run's learner has done beside its fallback, if that is known yet."""
    with opened(folder) as log:
        found = Comparison.from_json(tally(log)["comparison"]).surest
    if not (interval := found.interval):
        return None
    return Standing("the fallback", found.learner.mean, found.fallback.mean, found.lead, interval, None)


def _as_text(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    given = ((key, value) for key, value in flatten(without_secrets(settings), ()) if value not in (None, [], {}))
    return [(key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)) for key, value in given]


def _changes(policy: Policy, stored: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the settings in which the env that was played differs from the run's own."""
    before = dict(_as_text({"env": stored}))
    return [(key, value) for key, value in _as_text({"env": policy.env_config.to_dict()}) if before.get(key) != value]


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        autoescape=True, finalize=lambda x: printable(x) if type(x) is str else x, undefined=jinja2.StrictUndefined
    )
    templates.filters["number"] = lambda value: "unknown" if value is None else plain(float(value))
    return templates.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))


def _training(run: str, rivals: list[dict[str, Any]], unit: str) -> tuple[dict[str, Any], charts.Chart | None]:
    """Return the run's summary, and the chart of its evaluations if it has any."""
    summary: dict[str, Any] = {}
    with local_copy(run, "tensorboard") as folder:
        with suppress(OSError, ValueError):
            summary = json.loads((folder / "summary.json").read_bytes())
        x, xlabel = (
            ("env_steps", "steps in the environment") if summary.get("env_steps") else ("step", "training steps")
        )
        try:
            curve = pooled_curve("the policy", load_logs([folder / "tensorboard"], ["eval_reward"]), x, "eval_reward")
        except ConfigError:
            return summary, None
    means = curve.y.center
    points = [f"{plain(means[at])} after {plain(float(curve.x[at]))}" for at in (0, -1)]
    finding = f"Its {unit} went from {points[0]} to {points[1]} {xlabel}."
    if len(means) == 1:
        finding = f"Its {unit} was evaluated only once, and was {points[0]} {xlabel}."
    known = [(in_words(rival), rival["mean"]) for rival in rivals[:_MOST_LINES]]
    near = {name: mean for name, mean in known[1:] if means.max() - mean <= _FAR_BELOW * (means.max() - means.min())}
    finding += " The rivals' lines are from the comparison's episodes, which are other ones." * bool(known)
    return summary, charts.learning(finding, curve, dict(known[:1]) | near, xlabel, unit)
