"""A log to judge on, and what any policy would have done in its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from border_jax.config import DatasetConfig
from border_jax.config.base import reading, within
from border_jax.config.data import ARRAY_SUFFIXES
from border_jax.datasets import live_log
from border_jax.datasets.columns import NEXT_ROW, ROW, slices
from border_jax.datasets.dataset import Dataset, load_dataset
from border_jax.errors import ConfigError, PolicyError
from border_jax.judging.estimates.fitted_q import Actions
from border_jax.judging.simple_rules import SimpleRule
from border_jax.policies.learned_rows import is_among
from border_jax.policies.players import ask_rule
from border_jax.policies.policy import Policy
from border_jax.spaces import Extra, Spec
from border_jax.table_files.reader import TableFile, places

PROPENSITY = "propensity"
FEWEST_EPISODES = 10
_ROWS_AT_A_TIME = 4_096
_KNOWN_SHARE = 0.1  # An episode has been learned from if more of its rows are known. A few may match by chance.
_BLOCKS, _SHORTEST_BLOCK = 20, 25


@dataclass(frozen=True, eq=False)
class Log:
    dataset: Dataset
    config: DatasetConfig | None = None
    fingerprint: str | None = None  # It is that of the whole file.
    holdout: float = 0.0  # It is this share of the file, unless it is all.
    in_sample: bool = False
    left_out: int = 0  # So many of the file's episodes are not here, since the policy has learned from them.
    in_blocks: bool = False  # Whether its episodes are blocks of a long series.

    @property
    def description(self) -> str:
        """What it holds, such as `600 held-out episodes`."""
        which = "held-out" if self.left_out else "logged"
        what = "blocks of a series" if self.in_blocks else "episodes"
        return f"{len(self.starts):,} {which} {what}{' that it learned from' * self.in_sample}"

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(self.dataset.transitions().first)

    @cached_property
    def episode(self) -> np.ndarray:
        return self.dataset.episode

    @cached_property
    def step(self) -> np.ndarray:
        return np.arange(len(self.dataset)) - self.starts[self.episode]

    @cached_property
    def lasts(self) -> np.ndarray:
        return np.append(self.starts[1:], len(self.dataset)) - 1

    def observations(self, rows: np.ndarray, part: str = "obs") -> Any:
        """In their own types, where the ring has widened them."""
        stored, zeros = getattr(self.dataset.transitions(), part), self.dataset.spec.observation.zeros()
        return jax.tree.map(lambda x, zero: x[rows].astype(zero.dtype), stored, zeros)

    def trained(self, policy: Policy) -> bool:
        """Whether that policy learned from these rows."""
        own = policy.dataset_info
        same = bool(self.fingerprint) and own.get("fingerprint") == self.fingerprint
        if same:
            return not 0 < self.holdout <= own["holdout"]
        hashes = own["learned_rows"]() if "learned_rows" in own and policy.spec.fits(self.dataset.spec) else None
        return hashes is not None and is_among(self.dataset, hashes).mean() > _KNOWN_SHARE

    def of_cost(self, name: str) -> "Log":
        """Return the log with that cost as its reward. A limit is on one episode, so nothing follows a timeout."""
        rows: Any = (dataset := self.dataset.only(np.ones(len(self.dataset), bool))).transitions()
        rows.reward[:], rows.terminated[self.lasts] = rows.extras[name], 1
        return replace(self, dataset=dataset)

    def logged_actions(self) -> Actions:
        """Where an episode is cut off, the last action stands in for the next."""
        taken = self.dataset.transitions().action.astype(self.dataset.spec.action.zeros().dtype)
        later = np.arange(1, len(taken) + 1)
        later[self.lasts] -= 1
        return Actions(taken, taken[later])

    def actions_of(self, player: Any, seed: int) -> Actions:
        """Return what a policy or a rule would have done. None stands for random actions."""
        spec, rng = self.dataset.spec, np.random.default_rng(seed)
        if isinstance(player, Policy):
            player.refuse_memory("be valued from a log")
        if isinstance(player, SimpleRule):
            return Actions(*(self._in_each_row(player.actions, part) for part in ("obs", "next_obs")))
        reads_alike = isinstance(player, Policy) and player.spec.to_dict() == spec.to_dict()
        has_no_columns = isinstance(player, Policy) and not player.spec.table
        if player is not None and not (reads_alike or has_no_columns) and self.config:
            if self.config.columns:
                return self._by_file_rows(player)
            if spec.table and self.config.path and live_log.is_live(self.config.path):
                return self._by_live_rows(player, Path(self.config.path))

        def act(obs: Any) -> Any:
            if player is None:
                draws = rng.random((len(jax.tree.leaves(obs)[0]), *spec.action.zeros().shape))
                return spec.action.legal_from_uniform(draws, spec.observation.without_mask(obs)[1])
            return player.actor.compiled_act(player.state, None, obs)[0] if reads_alike else self._on_raw(player, obs)

        return Actions(*(self._in_each_row(act, part) for part in ("obs", "next_obs")))

    def _in_each_row(self, act: Any, part: str) -> np.ndarray:
        log, spec = self.dataset.transitions(), self.dataset.spec
        # Nothing is valued after a terminal row, and its mask may allow nothing.
        needed = np.flatnonzero(log.terminated == 0) if part == "next_obs" else np.arange(len(self.dataset))
        actions = np.zeros((len(self.dataset), *spec.action.zeros().shape), spec.action.zeros().dtype)
        size = min(_ROWS_AT_A_TIME, len(needed), slices(max(jax.tree.leaves(log.obs), key=np.size))[0].stop * 16)
        for rows in np.resize(needed, (-(-len(needed) // size), size)) if size else ():
            actions[rows] = act(self.observations(rows, part))
        return actions

    def _on_raw(self, player: Any, obs: Any) -> np.ndarray:
        spec = self.dataset.spec
        raw, masks = spec.observation.decode(obs), spec.observation.without_mask(obs)[1]
        if isinstance(player, Policy):
            return spec.action.from_env(player(raw, action_mask=masks if player.spec.observation.mask else None))
        each = range(len(jax.tree.leaves(obs)[0]))
        rows = (jax.tree.map(lambda x, row=row: x[row], (raw, masks)) for row in each)
        answers = [ask_rule(player, own, mask, spec.action, "in the log") for own, mask in rows]
        return spec.action.from_env(spec.action.stacked(answers))

    def _by_live_rows(self, player: Any, folder: Path) -> Actions:
        """With the rows as a live run was given them."""
        spec, log = self.dataset.spec, self.dataset.transitions()
        rows, found = list(zip(*live_log.table_rows(folder, log.extras[ROW]), strict=True)), []
        for own, obs in zip(rows, (log.obs, log.next_obs), strict=True):
            masks = spec.observation.without_mask(obs)[1]
            if isinstance(player, Policy):
                answers = player(list(own), action_mask=masks if player.spec.observation.mask else None)
            else:
                each = zip(own, [None] * len(own) if masks is None else masks, strict=True)
                answers = spec.action.stacked([ask_rule(player, *one, spec.action, "in the log") for one in each])
            found.append(spec.action.from_env(answers).astype(spec.action.zeros().dtype))
        return Actions(*found)

    def _by_file_rows(self, player: Any) -> Actions:
        """With the cells as the file has them, and all its columns."""
        assert self.config and self.config.columns
        columns, log = self.config.columns, self.dataset.transitions()
        own, later = log.extras[ROW], log.extras[NEXT_ROW]
        if not columns.next_observations:
            return Actions(*np.split(self._ask_about(player, np.concatenate([own, later]), {}), 2))
        masks = zip(columns.action_masks or (), columns.next_action_masks or (), strict=False)
        renamed = dict(zip(columns.observations, columns.next_observations, strict=True)) | dict(masks)
        going_on = np.where(log.terminated, own[log.terminated.argmin()], own)
        return Actions(self._ask_about(player, own, {}), self._ask_about(player, going_on, renamed))

    def _ask_about(self, player: Any, numbers: np.ndarray, renamed: Mapping[str, str]) -> np.ndarray:
        from border_jax.datasets.tables.rows import as_dicts, as_written_in, observations_of  # PyArrow is an extra

        space, table, found = self.dataset.spec.action, self.dataset.spec.table, []
        table = player.spec.table if isinstance(player, Policy) else table
        assert table
        sources = [replace(column, name=renamed.get(column.name, column.name)) for column in table.columns]
        pairs = zip(as_written_in(self._file(), table, sources), table.columns, strict=True)
        table = replace(table, columns=tuple(replace(own, name=known.name) for own, known in pairs))
        for batch, rows in self.file_rows(wanted := np.unique(numbers)):
            batch |= {name: batch[other] for name, other in renamed.items()}
            if isinstance(player, Policy):
                obs, _ = player.read.encoded(*observations_of(table, batch, rows))
                taken = np.asarray(player.actor.compiled_act(player.state, None, obs)[0])
                found.append(space.from_env(player.spec.action.to_env(taken)))
                continue
            masks = observations_of(table, batch, rows)[1] != 0 if table.masks else [None] * len(rows)
            each = zip(as_dicts(table, batch, rows), masks, rows, strict=True)
            answers = [ask_rule(player, row, mask, space, f"in row {number}") for row, mask, number in each]
            found.append(space.from_env(space.stacked(answers)))
        actions = np.concatenate(found).astype(space.zeros().dtype)
        if space.discrete and (space.split(actions)[0] < 0).any():
            raise PolicyError(f"it takes actions that are not among {space}")
        return actions[np.searchsorted(wanted, numbers)]

    def _file(self) -> TableFile:
        assert self.config and self.config.columns and self.config.path
        columns = self.config.columns
        roles = (columns.observations, columns.next_observations, columns.action_masks, columns.next_action_masks)
        return TableFile(Path(self.config.path).expanduser(), [name for names in roles for name in names or ()], False)

    def file_rows(self, numbers: np.ndarray) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Yield those rows of a table in the file's order, under the names that the config has for its columns."""
        file = self._file()
        for cells, rows in file.batches(everything=True):
            if (chosen := np.isin(rows, numbers)).any():
                names = dict(enumerate(map(str.strip, file.header)))
                names |= zip(places(file.header, file.wanted), file.wanted, strict=True)
                yield {names[place]: own.filter(chosen) for place, own in enumerate(cells)}, rows[chosen]


def read_log(config: DatasetConfig, spec: Spec, trained_on: Mapping[str, Any]) -> Log:
    """Read a log to judge on. What a run was `trained_on` is left out, unless that is all there is."""
    with within("dataset"):
        if spec.observation.frame_stack > 1:
            raise ConfigError("does not combine with frame stacks")
    extras = dict.fromkeys((ROW, NEXT_ROW), Extra(dtype="int32")) if config.columns else {}
    extras |= {PROPENSITY: Extra()} if config.columns and config.columns.propensity else {}
    if config.path and live_log.is_live(config.path):
        extras = {ROW: Extra(dtype="int32")}
        extras |= {PROPENSITY: Extra()} if live_log.has_propensities(Path(config.path)) else {}
    extras |= dict.fromkeys(spec.limits, Extra())
    dataset = load_dataset(config, replace(spec, extras=extras), beyond="keep", costs=spec.limits)
    fingerprint = dataset.fingerprint()
    holdout = trained_on.get("holdout", 0) if fingerprint == trained_on.get("fingerprint") else 0
    unseen = _unseen_rows(dataset, config, fingerprint, trained_on)
    log = Log(dataset, config, fingerprint, in_sample=not unseen.any())
    if unseen.any() and not unseen.all():
        left_out = len(np.unique(dataset.episode[~unseen]))
        log = Log(dataset.only(unseen), config, fingerprint, holdout, left_out=left_out)
    return (
        _in_blocks(log) if len(log.starts) < FEWEST_EPISODES and len(log.dataset) >= _BLOCKS * _SHORTEST_BLOCK else log
    )


def _unseen_rows(
    dataset: Dataset, config: DatasetConfig, fingerprint: str, trained_on: Mapping[str, Any]
) -> np.ndarray:
    is_own, unseen = fingerprint == trained_on.get("fingerprint"), np.ones(len(dataset), bool)
    if is_own:
        unseen = dataset.held_out(trained_on["holdout"]) if trained_on["holdout"] else ~unseen
        if not trained_on.get("has_parent"):
            return unseen
    if (hashes := trained_on["learned_rows"]() if "learned_rows" in trained_on else None) is None:
        # A run of an earlier release has kept none. Its own file may have grown since.
        paths = [Path(path).expanduser().resolve() for path in (config.path, trained_on.get("path")) if path]
        return unseen & (is_own or paths[:1] != paths[1:])
    known, episode = is_among(dataset, hashes), dataset.episode
    if episode[-1] + 1 >= FEWEST_EPISODES:
        known = (np.bincount(episode, known) > _KNOWN_SHARE * np.bincount(episode))[episode]
    return unseen & ~known


def _in_blocks(log: Log) -> Log:
    """Cut a few long episodes into blocks, which are far enough apart to give an interval."""
    cast(np.ndarray, log.dataset.transitions().first)[:: -(-len(log.dataset) // _BLOCKS)] = 1
    return replace(log, in_blocks=True)


def log_for(policy: Policy, path: Path) -> Log:
    """A file, read as the policy's run read its own."""
    stored = {} if path.suffix.lower() in ARRAY_SUFFIXES or live_log.is_live(path) else policy.dataset_info
    with reading(path), within("dataset"):
        config = DatasetConfig(str(path), columns=stored.get("columns"), action_space=stored.get("action_space"))
    return read_log(config, policy.spec, policy.dataset_info)
