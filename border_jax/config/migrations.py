"""What the configs of earlier releases leave unsaid."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# For each key that came after the first release, the value that runs had before it.
VALUES_BEFORE: dict[str, Any] = {
    **dict.fromkeys(("env.step_timeout", "env.names", "env.action_mask", "replay.hindsight", "actors.ray")),
    **dict.fromkeys(("agent.encoder", "agent.augment", "agent.actor_obs_keys", "agent.munchausen")),
    **dict.fromkeys(("dataset.columns", "dataset.action_space", "constraints")),
    **dict.fromkeys(("env.single_instance", "agent.share_encoder", "agent.await_reward"), False),
    **dict.fromkeys(("agent.robust_scaling", "agent.zoom_actions", "agent.ordered_choices"), False),
    "agent.memory.overlap": False,
    "agent.temperature": 0.0,
    "agent.counterfactuals": False,
    "agent.imitate_unseen": 0.0,
    "agent.seek_untried": False,
    "agent.max_gamma": 0.9995,
    "replay.recency": 0,
    "agent.average_over": 0.0,
    "agent.compute_dtype": "float32",
    "agent.branches": "auto",
    "agent.transforms": [],
    "env.info_totals": [],
    **dict.fromkeys(("env.learners", "env.opponent")),
    "env.zero_sum": "auto",
    "env.one_seat": False,
    "agent.cql_alpha": 0.0,
    **dict.fromkeys(("agent.memory", "dataset.columns.categories", "dataset.columns.propensity")),
    "agent.max_hold": 1,
    "agent.critic_head_start": 0,
    "agent.random_steps": 0,
    "dataset.holdout": 0.0,
    "init_from.replay": False,
    "trainer.deterministic": True,
    "trainer.max_total_env_steps": None,
    "trainer.steps_per_block": 1,
}


def written_before_0_3(info: Mapping[str, Any], preset: str | None, unlearned: set[str]) -> set[str]:
    """A checkpoint then listed the learning settings that differed from the defaults, whoever had chosen them."""
    tuned = json.loads(Path(__file__).with_name("presets_of_0_2.json").read_bytes()).get(preset, {})
    return {*info["settings"], *unlearned} - set(_agreeing(tuned, info["config"]))


def _agreeing(tuned: Any, stored: Any, prefix: str = "") -> Iterator[str]:
    for name, value in tuned.items() if isinstance(tuned, dict) and isinstance(stored, dict) else ():
        inner = list(_agreeing(value, stored.get(name), f"{prefix}{name}."))
        yield from inner
        is_section = isinstance(value, dict) and isinstance(stored.get(name), dict)
        if all(f"{prefix}{name}.{key}" in inner for key in value) if is_section else value == stored.get(name):
            yield prefix + name
