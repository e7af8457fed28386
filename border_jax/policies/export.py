"""Writing a policy in the format that `numpy_policy` reads."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from border_jax import numpy_policy
from border_jax.agents.base import BUILT_IN
from border_jax.agents.iqn import IQN
from border_jax.checkpoint.format import name_leaves
from border_jax.errors import ConfigError
from border_jax.nn import normalizer
from border_jax.policies.policy import Policy
from border_jax.utils.files import replacing


def export_policy(policy: Policy, path: Path) -> None:
    agent, spec = policy._learner.agent, policy._learner.spec
    if agent.name not in BUILT_IN:
        raise ConfigError(f"only built-in agents can be exported, not {agent.name}", "agent.name")
    if agent.network is not None:
        raise ConfigError("only the built-in MLP can be exported, not a network of your own", "agent.network")
    if any(field.image for field in spec.observation.fields):
        raise ConfigError("only an MLP can be exported, not the CNN that image observations go through", "env")

    # The best action of a dueling network is that of its advantages, and an exported policy never explores.
    unused = ("params.value.", "params.log_std.", "normalizer.n_batches")
    arrays: dict[str, Any] = {
        name.removeprefix("params."): np.asarray(leaf)
        for name, leaf in name_leaves(policy._state).items()
        if not name.startswith(unused)
    }
    description = {
        "version": numpy_policy.VERSION,
        "agent": agent.name,
        "activation": agent.activation,
        "n_quantiles": agent.n_act_quantiles if isinstance(agent, IQN) else None,
        "normalizer": {"epsilon": normalizer.EPSILON, "clip": normalizer.CLIP} if agent.normalize_obs else None,
        **spec.to_dict(),
    }
    with replacing(path) as file:
        np.savez(file, description=json.dumps(description), **arrays)
