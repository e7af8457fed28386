"""Policies from run folders."""

import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from border_jax.agents import Agent
from border_jax.checkpoint.format import Checkpoint
from border_jax.checkpoint.lookup import latest_info, read_run
from border_jax.checkpoint.migrations import stored_spec
from border_jax.config import EnvConfig
from border_jax.config.base import reading, refuse_live, within
from border_jax.config.stored import with_stored_defaults
from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.errors import ConfigError
from border_jax.learner.learner import Learner
from border_jax.policies.learned_rows import read_hashes
from border_jax.policies.policy import Policy
from border_jax.policies.trust import Guard

logger = logging.getLogger(__name__)


def load_policy(
    run: str | os.PathLike[str],
    checkpoint: str | int = "best",
    seed_index: int = 0,
    agent: Agent | None = None,
    trust_code: bool = False,
) -> Policy:
    """Load a run's policy. This reads no replay, and works on any device.

    Args:
        run: The run folder, or its URL.
        checkpoint: `best`, `last`, or an optimization step.
        seed_index: Which seed's policy to load, from 0, if the run has several.
        agent: The agent again, for a run that was made from live Python objects.
        trust_code: Whether the run may name any function. Give this only for a run whose maker you trust.

    Returns:
        A policy that takes the env's raw observations.
    """
    guard = Guard(None if trust_code else Path(run).expanduser())
    return read_run(run, checkpoint, lambda found: _read_policy(run, found, seed_index, agent, guard), "policy")


def _read_policy(
    run: str | os.PathLike[str], checkpoint: Checkpoint, seed_index: int, agent: Agent | None, guard: Guard
) -> Policy:
    info, n_seeds = checkpoint.info, len(checkpoint.info["seeds"])
    with reading(checkpoint.path):
        if not 0 <= seed_index < n_seeds:
            raise ConfigError(f"has {n_seeds} seeds, so the seed index is 0 to {n_seeds - 1}, not {seed_index}")
        with within("agent"):
            # Only what shapes the policy has to be found again.
            settings = {**info["config"]["agent"], "optimizer": None}
            if agent is None:
                rates = {key: 1.0 for key in settings if key.endswith("learning_rate")}
                refuse_live(settings | rates, "a checkpoint cannot hold; use load_policy(run, agent=...)")
                agent = guard.agent(settings | rates)
            agent = with_stored_defaults(agent, settings, "agent.", guard.vouch)
            learner = Learner.of(agent, replace(stored_spec(info), time_limit=info.get("time_limit")))
            shape = learner.policy_shape()
    if n_seeds == 1:
        state = checkpoint.read("policy", shape)
    else:
        logger.info("Seed %s, one of this run's %d; the seed index picks another", info["seeds"][seed_index], n_seeds)
        stacked = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((n_seeds, *leaf.shape), leaf.dtype), shape)
        state = jax.tree.map(lambda leaf: leaf[seed_index], checkpoint.read("policy", stacked))
    opt_steps = info["steps"][seed_index] if "steps" in info else info["opt_steps"]
    dataset = {"holdout": 0, **(info["config"]["dataset"] or {}), "fingerprint": info.get("dataset_fingerprint")}
    dataset["file"] = info.get("dataset_file") or dataset.get("path")
    dataset |= {"has_parent": bool(info["config"].get("init_from")), "learned_rows": partial(read_hashes, run)}
    latest = latest_info(checkpoint)  # How a run is evaluated may have changed since this policy was saved.
    env = partial(_env_config, latest["eval_env"], guard, checkpoint.path)
    return Policy(learner, state, env, opt_steps, dataset, _episode_cutoff(latest))


def _episode_cutoff(info: dict[str, Any]) -> int:
    """Episodes with a time limit are played to their end, even if the run itself could not afford that."""
    has_limit = info.get("time_limit") or (info["eval_env"] or {}).get("max_episode_steps")
    if has_limit and "trainer.eval_max_steps" not in info.get("written", ["trainer.eval_max_steps"]):
        return LONGEST_EPISODE
    return info.get("history", {}).get("episode_cutoff") or LONGEST_EPISODE


def _env_config(stored: dict[str, Any] | None, guard: Guard, source: Path) -> EnvConfig | None:
    try:
        refuse_live(stored, "")
    except ConfigError:
        return None
    with reading(source), within("env"):
        return guard.env(stored) if stored else None
