"""What every checkpoint says about its run: enough to load the policy, and to refuse another run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import run_id_of
from border_jax.config.stored import differences, learning_differences
from border_jax.errors import BorderError
from border_jax.spaces import Spec
from border_jax.training.planning.machine import describe_machine
from border_jax.training.planning.plan import Plan
from border_jax.training.planning.size import rounds_alike_on_any_cores
from border_jax.utils.secrets import without_secrets

# Files move, and paths have many spellings. What they hold is compared instead.
_PATHS = {"dataset.path", "init_from.run"}


def run_identity(plan: Plan) -> dict[str, Any]:
    config = plan.config
    identity = {
        "config": config.as_stored(),
        "written": sorted(config.written()),
        "seeds": plan.layout.seeds,
        "n_devices": len(plan.layout.devices),
        "spec": plan.learner.spec.to_dict(),
        "traits": config.agent.traits._asdict(),
        "dataset_reading": plan.parser_version,
        "time_limit": plan.spec.time_limit,
        "eval_env": plan.eval_env and without_secrets(plan.eval_env.to_dict()),
        "dataset_digest": plan.dataset and plan.dataset.digest(),
        "dataset_file": config.dataset
        and config.dataset.path
        and str(Path(config.dataset.path).expanduser().absolute()),
        "dataset_fingerprint": plan.fingerprint,
        "earlier": plan.steps.act.earlier,
        "parent_id": config.init_from and _id_if_there(config.init_from.run),
        "machine": describe_machine(plan.layout, rounds_alike_on_any_cores(config.agent, plan.learner.spec)),
    }
    return json.loads(json.dumps(identity))


def _id_if_there(run: str) -> str | None:
    with suppress(BorderError, OSError):
        return run_id_of(run)
    return None


def evaluation_has_changed(plan: Plan, stored: Mapping[str, Any]) -> bool:
    """Whether this start evaluates in another env, or on other episodes, than the one that wrote that manifest."""
    if plan.eval_env and (not stored["eval_env"] or any(differences(plan.eval_env, stored["eval_env"], "env."))):
        return True
    changed = {found.key for found in differences(plan.config.trainer, stored["config"]["trainer"], "trainer.")}
    return bool(plan.eval_env and changed & {"trainer.eval_episodes", "trainer.eval_max_steps"})


def changes(checkpoint: Checkpoint, identity: Mapping[str, Any], plan: Plan) -> list[str]:
    """Why this plan does not continue the run of that checkpoint."""
    stored, now = checkpoint.info, dict(identity)
    changed = {found.key: found for found in learning_differences(plan.config, stored["config"])}
    moved = {key for key in changed.keys() & _PATHS if changed[key].was and changed[key].now}
    if "init_from.run" in moved:
        parent = stored.get("parent_id") or _id_if_there(changed["init_from.run"].was)
        if parent and now["parent_id"] and parent != now["parent_id"]:
            moved.remove("init_from.run")
    if keys := sorted(changed.keys() - moved):
        return [str(changed[key]) for key in keys]
    stored, now = (side | {"spec": Spec.from_dict(side["spec"])} for side in (stored, now))
    if plan.dataset and checkpoint.version == 1:
        now["dataset_digest"] = plan.dataset.digest(version=1)
    others = {
        "n_devices": f"devices was {stored['n_devices']} and is now {now['n_devices']}",
        "spec": "the spaces of env have changed",
        "dataset_digest": "the content of dataset has changed",
    }
    return [text for key, text in others.items() if stored[key] != now[key]]
