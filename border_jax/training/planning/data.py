"""The dataset of a run, and the spaces that it is read into."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from border_jax.checkpoint.migrations import stored_spec
from border_jax.config.experiment import ExperimentConfig
from border_jax.datasets.dataset import Dataset, load_dataset
from border_jax.datasets.parser_versions import PARSER_VERSION
from border_jax.errors import ConfigError
from border_jax.policies.learned_rows import hashes_to_keep, read_hashes
from border_jax.spaces import Spec
from border_jax.training.planning.defaults import Manifest


class Data(NamedTuple):
    """A run's dataset, without its held-out episodes, the fingerprint of the whole, and the rows to know again."""

    dataset: Dataset | None = None
    fingerprint: str | None = None
    learned_rows: np.ndarray | None = None


def parser_version(stored: Manifest | None) -> int:
    """Return the version of the rules by which a run reads its dataset. A stored run keeps its own."""
    return stored["dataset_reading"] if stored else PARSER_VERSION


def read_data(
    config: ExperimentConfig,
    spaces: Spec | None,
    complete: Callable[[Spec], tuple[Spec, Callable[[Any], Any]]],
    stored: Manifest | None,
    parent: Manifest | None,
) -> Data:
    """Read the config's dataset, if it has one. `complete` adds the extras to a spec, and gives `shape_reward`."""
    inherited = read_hashes(config.init_from.run) if parent and config.init_from else None
    if not config.dataset:
        return Data(learned_rows=inherited)
    earlier_table = _table_spec(config, stored, parent, bool(spaces))
    widens = bool(earlier_table and parent)
    earlier_actions = stored_spec(earlier).action if (earlier := stored or parent) and config.init_from else None
    known, version = spaces or earlier_table, parser_version(stored)
    whole = load_dataset(config.dataset, known, complete, version, "refuse", widens, earlier_actions, config.limits)
    holdout, fingerprint = config.dataset.held_out_share, whole.fingerprint()
    learned = ~whole.held_out(holdout) if holdout else np.ones(len(whole), bool)
    dataset = whole.only(learned) if holdout else whole
    if stored:
        return Data(dataset, fingerprint)
    if inherited is None and parent and parent.get("dataset_fingerprint") == fingerprint:
        theirs = parent["config"]["dataset"].get("holdout")
        learned |= ~whole.held_out(theirs) if theirs else True
    own = hashes_to_keep(whole, learned)
    return Data(dataset, fingerprint, own if inherited is None else np.union1d(own, inherited))


def _table_spec(
    config: ExperimentConfig, stored: Manifest | None, parent: Manifest | None, has_env: bool
) -> Spec | None:
    """A run reads its table as it did at first, and as the run did whose weights it takes, unless it has an env."""
    if not ((manifest := stored or parent) and config.dataset and (columns := config.dataset.columns)):
        return None
    spec, was = stored_spec(manifest), (manifest["config"]["dataset"] or {}).get("columns") or {}
    same = all(was.get(key) == list(getattr(columns, key)) for key in ("observations", "actions"))
    if has_env and was and parent and not same:
        theirs = ", ".join([*was["observations"], *was["actions"]])
        problem = f"go by the env's order, and so have to be those of the run that this one starts from: {theirs}"
        raise ConfigError(problem, "dataset.columns")
    return spec if not has_env and (same if stored else spec.table) else None
