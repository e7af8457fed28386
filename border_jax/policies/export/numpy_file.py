"""Writing a policy in the format that `numpy_policy` reads."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax import numpy_policy
from border_jax.checkpoint.format import name_leaves
from border_jax.errors import ConfigError
from border_jax.nn import normalizer
from border_jax.nn.ordered import SHARED, as_one_layer
from border_jax.policies.calling import CallablePolicy
from border_jax.spaces import ActionSpec, Spec
from border_jax.transforms.show_prices import without_prices
from border_jax.utils.files import replacing

_TRIALS, _TOLERANCE, _LEAST_AGREEMENT = 256, 1e-3, 0.98


def export_policy(policy: CallablePolicy, path: Path) -> None:
    agent, spec = policy.learner.agent, policy.learner.spec
    seen = policy.learner.seen
    for unfit, what, key in (
        (agent._layers is None, f"the agent {agent.name}", "agent.name"),
        (agent.network is not None, "a network of your own", "agent.network"),
        (spec.observation.has_image, "the CNN that images go through", "env"),
        (agent.memory, "memory", "agent.memory"),
        (agent.transforms, "a transform of your own", "agent.transforms"),
        (spec.table and not spec.table.is_plain, "text, dates or gaps", "dataset.columns"),
        (spec.limits and (seen.stack_shape or not agent.hidden), "constraints with such a network", "constraints"),
        (spec.several, "several agents", "env.learners"),
        (seen.mask, "action masks", "env.action_mask"),
        (spec.action.kind not in ("discrete", "continuous"), f"the actions {spec.action}", "env"),
    ):
        if unfit:
            raise ConfigError(f"the NumPy format holds only a built-in MLP, not {what}; export to FILE.onnx", key)
    # The best action of a dueling network is that of its advantages, and an exported policy never explores.
    unused = ("params.value.", "params.log_std.", "normalizer.n_batches", "normalizer.deviation")
    state = policy.state
    if SHARED in state.params:
        state = state._replace(params=as_one_layer(state.params, agent.choices.digits))
    arrays: dict[str, Any] = {
        name.removeprefix("params.").replace("torso.seer.", "torso."): np.asarray(leaf)
        for name, leaf in name_leaves(state).items()
        if name.startswith(("params.", "normalizer.")) and not name.startswith(unused)
    }
    if prices := state.get("prices"):
        first_row = arrays["torso.dense_0.kernel"].shape[0] - len(spec.limits)
        arrays |= without_prices(arrays, "torso.dense_0", first_row, prices)
    if scaling := policy.state.get("normalizer"):
        arrays["normalizer.mean"] = _seen_part(policy, np.asarray(scaling.mean)[None])[0]
        deviation = np.asarray(scaling.deviation, np.float64)  # The square of a small one would vanish in float32.
        arrays["normalizer.variance"] = _seen_part(policy, np.where(deviation > 0, deviation**2, np.inf)[None])[0]
    if zoom := state.get("zoom_actions"):
        arrays["zoom"] = np.array([zoom.mean, zoom.width, *zoom.ends])
    description = {
        "version": _oldest_version(policy),
        "agent": agent.name,
        "activation": agent.activation,
        "n_quantiles": getattr(agent, "n_act_quantiles", None),
        "normalizer": {"epsilon": 0.0, "clip": normalizer.CLIP, **_tails(policy)} if scaling else None,
        "observation": Spec(seen, spec.action).to_dict()["observation"],
        "action": {"discrete": spec.action.kind == "discrete", **spec.action.to_dict()},
    }
    _refuse_unless_equal(policy, numpy_policy.NumpyPolicy(json.loads(json.dumps(description)), arrays))
    with replacing(path) as file:
        np.savez(file, description=json.dumps(description), **arrays)


def _tails(policy: CallablePolicy) -> dict[str, float]:
    standardise = policy.learner.standardise
    return {"linear": normalizer.LINEAR} if standardise and standardise.robust else {}


def _oldest_version(policy: CallablePolicy) -> int:
    """The first format that can hold this policy, so that older runners read what they can."""
    if getattr(policy.spec.action, "whole", ()) or _tails(policy) or "zoom_actions" in policy.state:
        return 3
    return 2 if any(field.offset for field in policy.learner.seen.fields) else 1


def same_actions(space: ActionSpec, ours: Any, theirs: Any) -> bool:
    """Return whether two batches of the env's actions agree. A near tie between two actions may fall either way."""
    if jax.tree.map(np.shape, ours) != jax.tree.map(np.shape, theirs):
        return False
    same = np.isclose(space.from_env(ours), space.from_env(theirs), rtol=0, atol=_TOLERANCE)
    return bool(same.reshape(len(same), -1).all(-1).mean() > _LEAST_AGREEMENT)


def _seen_part(policy: CallablePolicy, inputs: np.ndarray) -> np.ndarray:
    return policy.learner.seen.from_parts(policy.learner.spec.observation.parts_of(inputs))


def _refuse_unless_equal(policy: CallablePolicy, exported: numpy_policy.NumpyPolicy) -> None:
    """The file runs one fixed sequence of layers, so only a comparison tells whether the agent acts by it."""
    spec, scaling, rng = policy.learner.spec, policy.state.get("normalizer"), np.random.default_rng(0)
    draws = rng.normal(size=(_TRIALS, spec.observation.zeros().size))
    inputs = (draws * np.asarray(scaling.deviation) + np.asarray(scaling.mean) if scaling else draws).astype(np.float32)
    try:
        with jax.default_matmul_precision("highest"):
            ours = np.asarray(policy.in_float32().actor.compiled_act(policy.state, None, inputs)[0])
        agrees = same_actions(spec.action, spec.action.to_env(ours), exported._act(_seen_part(policy, inputs)))
    except (KeyError, ValueError):
        agrees = False
    if not agrees:
        raise ConfigError("this policy does not act as the exported MLP would, so it cannot be exported", "agent")
