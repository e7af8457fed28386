"""A dataset: a replay ring that is filled once."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from border_jax.config import DatasetConfig
from border_jax.config.base import reading, within
from border_jax.core.packing import aligned_zeros
from border_jax.core.types import Transition
from border_jax.datasets import live_log, minari_source
from border_jax.datasets.columns import open_file, slices
from border_jax.datasets.filling import Beyond, fill_ring
from border_jax.datasets.inference import infer_spec
from border_jax.datasets.parser_versions import PARSER_VERSION, digest_of_format_1
from border_jax.errors import ConfigError, import_extra
from border_jax.nn.normalizer import robust_moments
from border_jax.replay.fields import named_fields
from border_jax.replay.storage import Ring, transition_packer
from border_jax.spaces import VECTOR, ActionSpec, Spec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    ring: Ring  # It holds one env, and lies on the host.
    reference_scores: tuple[float, float] | None = None

    def __len__(self) -> int:
        return int(self.ring.size[0])

    def transitions(self) -> Transition:
        return transition_packer(self.spec).views(self.ring.rows)

    def digest(self, version: int = 2) -> str:
        """Return a hash of the named fields, whatever their layout in memory.

        Checkpoints of format 1 hold that version's.
        """
        digest, transitions = hashlib.sha256(), self.transitions()
        if version == 1:
            return digest_of_format_1(self.spec, transitions)
        given = {name: x for name, x in transitions.extras.items() if name not in self.spec.running_extras}
        for name, column in sorted(named_fields(self.spec, transitions._replace(extras=given)).items()):
            digest.update(name.encode())
            for rows in slices(column):
                digest.update(np.ascontiguousarray(column[rows], np.float32).data)
        return digest.hexdigest()

    def fingerprint(self) -> str:
        """Return a hash of its rewards and observations, which are the same however a run or an estimate reads it."""
        digest, transitions = hashlib.sha256(), self.transitions()
        for column in jax.tree.leaves((transitions.reward, transitions.obs)):
            for rows in slices(column):
                digest.update(np.ascontiguousarray(column[rows]).data)
        return digest.hexdigest()

    @property
    def episode(self) -> np.ndarray:
        """The number of each row's episode, from 0."""
        return np.cumsum(self.transitions().first != 0, dtype=np.int32) - 1

    def held_out(self, holdout: float) -> np.ndarray:
        """Return which rows that share holds out: whole episodes, or the end of a log that has too few.

        A larger share holds out the episodes of a smaller one.
        """
        episode = self.episode
        if 0 < (count := round(holdout * (episode[-1] + 1))) <= episode[-1]:
            places = np.random.RandomState(0).permutation(episode[-1] + 1)  # Its stream is frozen.
            return (places < count)[episode]
        if not 0 < (count := round(holdout * len(self))) < len(self):
            raise ConfigError(f"leaves one side with none of the {len(self):,} rows", "dataset.holdout")
        return np.arange(len(self)) >= len(self) - count

    def part(self, holdout: float, held_out: bool) -> "Dataset":
        """Return the rows that are held out, or the others."""
        return self.only(self.held_out(holdout) == held_out)

    def only(self, chosen: np.ndarray) -> "Dataset":
        """Return a copy with the chosen rows. One that follows a row which is left out starts an episode."""
        rows = [aligned_zeros((chosen.sum(), *array.shape[1:]), array.dtype) for array in self.ring.rows]
        for source, target in zip(self.ring.rows, rows, strict=True):
            np.compress(chosen, source, 0, target)
        part = replace(self, ring=self.ring._replace(rows=tuple(rows), size=np.array([len(rows[0])], np.int32)))  # type: ignore[arg-type]
        cast(np.ndarray, part.transitions().first)[~np.append(False, chosen[:-1])[chosen]] = 1
        return part

    def statistics(self, robust: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of the observations' vector part, or their `robust` counterparts."""
        vector = self.spec.observation.split(self.transitions().obs)[VECTOR]
        if robust:
            return robust_moments(vector)
        mean = vector.mean(0, dtype=np.float64)
        variance = sum(((vector[rows] - mean) ** 2).sum(0) for rows in slices(vector)) / len(self)
        return mean.astype(np.float32), np.asarray(variance, np.float32)


# It adds the run's extras, and gives its `shape_reward`.
Complete = Callable[[Spec], tuple[Spec, Callable[[Any], Any]]]


def load_dataset(
    config: DatasetConfig,
    spec: Spec | None,
    complete: Complete = lambda spec: (spec, lambda reward: reward),
    version: int = PARSER_VERSION,
    beyond: Beyond = "refuse",
    widens: bool = False,
    earlier_actions: ActionSpec | None = None,
    costs: Iterable[str] = (),
) -> Dataset:
    """`spec` is that of an env or of a run. Without one the spaces come from the data, so extras are declared here.

    If it `widens`, `spec` is that of an earlier table, and gains the categories and gaps that are new in this one.
    A table's columns of `costs` are read too.
    """
    if config.minari:
        with within("dataset"):
            spec = spec or minari_source.spec_of(config.minari)
        return _load_minari(config.minari, *complete(spec))
    assert config.path
    path, given = Path(config.path).expanduser(), config.action_space
    with ExitStack() as stack:
        with within("dataset"), reading(config.path):
            if live_log.is_live(path):
                columns, spec = live_log.read_columns(path, config, spec)
            elif config.columns:
                tables = import_extra("border_jax.datasets.tables.source", "offline")
                columns, spec = tables.read_table(path, config.columns, given, spec, version, widens, costs)
            else:
                columns = stack.enter_context(open_file(path))
            if spec is None:
                spec = infer_spec(columns, given, version, earlier_actions)
                logger.info("The dataset has %s%s", spec, "" if given else "; dataset.action_space would set others")
        spec, shape_reward = complete(spec)
        with within("dataset"), reading(config.path):
            ends_known = live_log.is_live(path) or bool(config.columns and config.columns.episode)
            ring = fill_ring(columns, spec, beyond, shape_reward, ends_known, version)
    if unused := sorted({name.split("/")[0] for name in columns.names} - {name.split("/")[0] for name in columns.used}):
        logger.info("Unused keys of the dataset: %s", ", ".join(unused))
    return Dataset(spec, ring)


def _load_minari(name: str, spec: Spec, shape_reward: Callable[[Any], Any]) -> Dataset:
    with within("dataset"):
        dataset = minari_source.open_minari(name)
    with within("dataset"), reading(name):
        if ActionSpec.of(dataset.action_space).to_dict() | {"dtype": None} != spec.action.to_dict() | {"dtype": None}:
            raise ConfigError(f"'actions' are {dataset.action_space}, but the env has {spec}")
        ring = fill_ring(minari_source.read_columns(dataset), spec, "clip", shape_reward)
        return Dataset(spec, ring, minari_source.reference_scores(dataset))
