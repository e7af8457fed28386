"""What every checkpoint says about its run: enough to load the policy, and to refuse another run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import run_id_of
from border_jax.errors import BorderError
from border_jax.training.planning.machine import describe_machine, is_small
from border_jax.training.planning.plan import Plan

# Files move, and paths have many spellings. What they hold is compared instead.
_PATHS = {"dataset.path", "init_from.run"}


def run_identity(plan: Plan) -> dict[str, Any]:
    config = plan.config
    identity = {
        "config": config.to_dict(),
        "settings": config.learning_settings(),
        "seeds": plan.layout.seeds,
        "n_devices": len(plan.layout.devices),
        "spec": plan.learner.spec.to_dict(),
        "lenient": plan.spec.lenient,
        "time_limit": plan.spec.time_limit,
        "eval_env": plan.eval_env and plan.eval_env.to_dict(),
        "dataset_digest": plan.dataset and plan.dataset.digest(),
        "parent_id": config.init_from and _id_if_there(config.init_from.run),
        "machine": describe_machine(plan.layout, is_small(config.agent, plan.learner.spec)),
    }
    return json.loads(json.dumps(identity))


def _id_if_there(run: str) -> str | None:
    with suppress(BorderError, OSError):
        return run_id_of(run)
    return None


def changes(checkpoint: Checkpoint, identity: Mapping[str, Any], plan: Plan) -> list[str]:
    """Why this plan does not continue the run of that checkpoint."""
    stored, now = checkpoint.info, dict(identity)
    old, new = stored["settings"], now["settings"]
    changed = {key for key in old.keys() | new.keys() if repr(old.get(key, ...)) != repr(new.get(key, ...))}
    changed = {key for key in changed if old.get(key, ...) != new.get(key, ...)}  # the repr is for NaN
    moved = changed & _PATHS & old.keys() & new.keys()
    if "init_from.run" in moved:
        parent = stored.get("parent_id") or _id_if_there(old["init_from.run"])
        if parent and now["parent_id"] and parent != now["parent_id"]:
            moved.remove("init_from.run")
    if keys := sorted(changed - moved):
        return [f"{key} was {_show(stored['config'], key)} and is now {_show(now['config'], key)}" for key in keys]
    if plan.dataset and checkpoint.version == 1:
        now["dataset_digest"] = plan.dataset.digest(version=1)
    others = {
        "n_devices": f"devices was {stored['n_devices']} and is now {now['n_devices']}",
        "spec": "the spaces of env have changed",
        "dataset_digest": "the content of dataset has changed",
    }
    return [text for key, text in others.items() if stored[key] != now[key]]


def _show(config: Any, key: str) -> str:
    for part in key.split("."):
        if not isinstance(config, dict) or part not in config:
            return "not set"
        config = config[part]
    return json.dumps(config, ensure_ascii=False)
