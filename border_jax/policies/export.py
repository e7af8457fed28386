"""Writing a policy in the format that `numpy_policy` reads."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from border_jax import numpy_policy
from border_jax.agents.learner import Learner
from border_jax.checkpoint.format import name_leaves
from border_jax.errors import ConfigError
from border_jax.nn import normalizer
from border_jax.policies.policy import Policy
from border_jax.utils.files import replacing

_TRIALS, _TOLERANCE, _LEAST_AGREEMENT = 256, 1e-3, 0.98


def export_policy(policy: Policy, path: Path) -> None:
    agent, spec = policy._learner.agent, policy._learner.spec
    if agent._layers is None:
        raise ConfigError(f"only built-in agents can be exported, not {agent.name}", "agent.name")
    if agent.network is not None:
        raise ConfigError("only the built-in MLP can be exported, not a network of your own", "agent.network")
    if any(field.image for field in spec.observation.fields):
        raise ConfigError("only an MLP can be exported, not the CNN that image observations go through", "env")

    # The best action of a dueling network is that of its advantages, and an exported policy never explores.
    unused = ("params.value.", "params.log_std.", "normalizer.n_batches", "normalizer.deviation")
    arrays: dict[str, Any] = {
        name.removeprefix("params."): np.asarray(leaf)
        for name, leaf in name_leaves(policy._state).items()
        if not name.startswith(unused)
    }
    if scaling := policy._state.normalizer:
        arrays["normalizer.variance"] = np.square(scaling.deviation)
    description = {
        "version": numpy_policy.VERSION,
        "agent": agent.name,
        "activation": agent.activation,
        "n_quantiles": getattr(agent, "n_act_quantiles", None),
        "normalizer": {"epsilon": 0.0, "clip": normalizer.CLIP} if agent.normalize_obs else None,
        "observation": spec.to_dict()["observation"],
        "action": {"discrete": spec.action.discrete, **spec.action.to_dict()},
    }
    _refuse_unless_equal(policy, numpy_policy.NumpyPolicy(json.loads(json.dumps(description)), arrays))
    with replacing(path) as file:
        np.savez(file, description=json.dumps(description), **arrays)


def _refuse_unless_equal(policy: Policy, exported: numpy_policy.NumpyPolicy) -> None:
    """The file runs one fixed sequence of layers, so only a comparison tells whether the agent acts by it."""
    spec, scaling, rng = policy._learner.spec, policy._state.normalizer, np.random.default_rng(0)
    draws = rng.normal(size=(_TRIALS, spec.observation.zeros().size))
    inputs = (draws * np.asarray(scaling.deviation) + np.asarray(scaling.mean) if scaling else draws).astype(np.float32)
    exact = Learner.of(policy._learner.agent.replace(compute_dtype="float32"), spec)
    try:
        with jax.default_matmul_precision("highest"):
            ours = np.asarray(exact.compiled_act(policy._state, inputs))
        theirs = spec.action.from_env(exported._act(inputs))
        ours = spec.action.from_env(spec.action.to_env(ours))
        # A near tie between two actions may fall either way.
        agrees = np.isclose(ours, theirs, atol=_TOLERANCE).reshape(_TRIALS, -1).all(-1).mean() > _LEAST_AGREEMENT
    except (KeyError, ValueError):
        agrees = False
    if not agrees:
        raise ConfigError("this policy does not act as the exported MLP would, so it cannot be exported", "agent")
