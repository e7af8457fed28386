"""Opening a checkpoint of any format. A class for an older one presents its names as those of the next."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from border_jax.checkpoint.format import Arrays, Checkpoint, read_manifest, reading_whole
from border_jax.checkpoint.items import checksum, orbax, read_item, root_logger_preserved
from border_jax.checkpoint.pieces import Pieces
from border_jax.core.generator import key_data
from border_jax.errors import DamagedCheckpoint
from border_jax.spaces import Spec
from border_jax.spaces.table import Column, Table


def open_checkpoint(path: Path) -> Checkpoint:
    content = read_manifest(path)
    if content["version"] == 1:
        return Format1(path, 1, _info_of_format_1(content["info"]), content["arrays"], None)
    content["info"].setdefault("dataset_reading", 1 if content["info"].pop("lenient", False) else 2)
    if history := content["info"].get("history"):
        history.setdefault("env_comes_back", history.get("env_repeats", True))
    return Checkpoint(path, **content)


def stored_spec(info: Mapping[str, Any]) -> Spec:
    """Return the spaces of a run's policy. A run of 0.2 did not describe its table, which had only full numbers."""
    spec, columns = Spec.from_dict(info["spec"]), (info["config"]["dataset"] or {}).get("columns")
    if info.get("masks_are_unused"):  # A live run is ready for masks, whether or not any come.
        spec = replace(spec, observation=spec.observation.unmasked)
    if spec.table or not columns:
        return spec
    names, size = columns["observations"], sum(field.size for field in spec.observation.fields)
    widths = [1] * len(names) if size == len(names) else [size] if len(names) == 1 else []
    described = tuple(Column(name, width=width) for name, width in zip(names, widths, strict=False))
    table = Table(described, tuple(columns["actions"]), tuple(columns["action_masks"] or ()))
    return replace(spec, table=table if described else None)


def stored_traits(info: Mapping[str, Any]) -> dict[str, bool]:
    """Return the traits of a checkpoint's agent. Up to 0.3 they were not stored, and its settings tell them."""
    settings = info["config"]["agent"]
    return info.get("traits") or {"has_critic": "tau" in settings, "is_actor_critic": "n_critics" in settings}


def _info_of_format_1(info: dict[str, Any]) -> dict[str, Any]:
    info, action = dict(info), info["spec"]["action"]
    kind, keys = ("discrete", ["start"]) if action["discrete"] else ("continuous", ["shape", "low", "high"])
    info["spec"] = info["spec"] | {"action": {"kind": kind, **{key: action[key] for key in ["size", "dtype", *keys]}}}
    info["machine"] = info["machine"] | {"backend": "cpu"}  # Its code ran on every device.
    info["dataset_reading"] = 1
    if "ledger" in info:
        info["history"] = info.pop("ledger")
        info["envs"], info["window"] = info["history"].pop("envs"), info["history"].pop("window")
    return info


_STREAMS = ("init", "act", "env", "replay", "update", "evaluate", "test", "collect")
_COUNTERS = {
    "replay.ring.cursor": "replay.cursor",
    "replay.ring.size": "replay.size",
    "replay.ring.frames.cursor": "replay.frame_cursor",
    "replay.ring.frames.age": "replay.episode_age",
    "replay.priorities.largest": "replay.largest_priority",
}
_NORMALIZER_EPSILON = 1e-8
_MAX_WIDENED_BYTES = 16
_BYTES_AT_A_TIME = 2**24


@dataclass(frozen=True)
class Format1(Checkpoint):
    """It stored the train state as it lay in memory: packed rows, env after env, in one item for all devices."""

    @property
    def entries(self) -> set[str]:
        return super().entries | {"_CHECKPOINT_METADATA", "commit_success.txt"}

    def read_arrays(self, item: str) -> Arrays:
        if not (stored := self.arrays.get(item)):
            return {}
        with reading_whole(self.path, item):
            found = _read_item(self.path / item, stored)
            arrays = {name: np.asarray(key_data(found[name])) for name in stored}
            for name, array in arrays.items():
                sums = stored[name]["crc32"]
                rows = sorted(sums, key=int)  # Each device's share has one.
                shares = np.split(np.atleast_1d(array), list(map(int, rows[1:])))
                if list(map(checksum, shares)) != [sums[row] for row in rows]:
                    raise DamagedCheckpoint(f"{item} {name} fails its checksum")
        if "normalizer.variance" in arrays:
            arrays["normalizer.deviation"] = np.sqrt(arrays["normalizer.variance"] + _NORMALIZER_EPSILON)
        return arrays

    @cached_property
    def _experience(self) -> Arrays:
        return self.read_arrays("experience")

    def read_table(self, pieces: Pieces, device: int, table: str) -> Iterator[tuple[int, Arrays]]:
        old = {name: x[device] if self.info["n_devices"] > 1 else x for name, x in self._experience.items()}
        axis, spec = int(len(self.info["seeds"]) > 1), Spec.from_dict(self.info["spec"])
        if table == "state":
            keys = {f"keys.{stream}": old["key"][..., index, :] for index, stream in enumerate(_STREAMS)}
            envs = {name.replace("sampler", "envs", 1): x for name, x in old.items() if name.startswith("sampler.")}
            yield 0, keys | envs | {new: old[name] for name, new in _COUNTERS.items() if name in old}
        elif table == "priorities":
            leaves = old["replay.priorities.sums.0"]
            yield 0, {"priority": leaves.reshape(*leaves.shape[:axis], -1)}
        else:
            fields = _frames(spec, old) if table == "frames" else _transitions(spec, old)
            yield from _by_time(fields, old["replay.ring.cursor"].shape[-1], axis)


def _read_item(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Under a path with brackets, Orbax left out its last step. That is made up for beside the checkpoint."""
    if (path / "manifest.ocdbt").exists():
        return read_item(path, stored)
    with tempfile.TemporaryDirectory() as scratch, root_logger_preserved():
        for entry in path.resolve().iterdir():
            Path(scratch, entry.name).symlink_to(entry)
        orbax().PyTreeCheckpointHandler().finalize(epath.Path(scratch))
        return read_item(Path(scratch), stored)


def _observation(spec: Spec, prefix: str, parts: list[np.ndarray]) -> Arrays:
    """Build an observation from its arrays, which come in the order of their names."""
    observation = spec.observation
    named = observation.named(observation.join(dict(zip(sorted(observation.parts), parts, strict=True))))
    return {f"{prefix}/{name}".removesuffix("/"): field for name, field in named.items()}


def _frames(spec: Spec, old: Arrays) -> Arrays:
    return _observation(
        spec, "obs", [old[name] for name in sorted(old) if name.startswith("replay.ring.frames.pixels")]
    )


def _transitions(spec: Spec, old: Arrays) -> Arrays:
    rows, offset, n_apart = old["replay.ring.rows.0"], 0, 0

    def take(example: np.ndarray) -> np.ndarray:
        nonlocal offset, n_apart
        if example.dtype == np.uint8 and example.size > _MAX_WIDENED_BYTES:
            n_apart += 1
            return old[f"replay.ring.rows.{n_apart}"]
        offset += example.size
        columns = rows[..., offset - example.size : offset]
        return columns.reshape(rows.shape[:-1] + example.shape).astype(example.dtype, copy=False)

    def observation(prefix: str) -> Arrays:
        examples = jax.tree.leaves(spec.observation.zeros())
        return {} if stacked else _observation(spec, prefix, list(map(take, examples)))

    stacked, flag = spec.observation.frame_stack > 1, np.zeros((), bool)
    fields = observation("obs") | {"action": take(spec.action.zeros()), "reward": take(np.zeros((), np.float32))}
    fields |= observation("next_obs") | {"terminated": take(flag), "first": take(flag)}
    if stacked:
        fields |= {"age": take(np.zeros((), np.int32)), "successor": old["replay.ring.frames.successor"]}
    return fields


def _by_time(fields: Arrays, n_envs: int, axis: int) -> Iterator[tuple[int, Arrays]]:
    """Reorder rows of `[env, time]` as rows of `[time, env]`, a little at a time."""
    length = next(iter(fields.values())).shape[axis] // n_envs
    times = max(1, _BYTES_AT_A_TIME * length // sum(field.nbytes for field in fields.values()))
    for start in range(0, length, times):
        rows = (np.arange(start, min(start + times, length))[:, None] + length * np.arange(n_envs)).ravel()
        yield start * n_envs, {name: field[(*[slice(None)] * axis, rows)] for name, field in fields.items()}
