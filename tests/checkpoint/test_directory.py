"""Checkpoints on disk: damage is noticed, and no moment of a save leaves none."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from border_jax import CheckpointError, ConfigError
from border_jax.checkpoint import format as checkpoint_format
from border_jax.checkpoint.directory import CheckpointDirectory
from border_jax.checkpoint.migrations import open_checkpoint
from tests.support.runs import assert_same_bits

# Random bytes do not compress, so a flipped bit reaches the array rather than breaking its encoding.
POLICY = {"weights": np.random.default_rng(0).integers(0, 256, 50_000, np.uint8), "count": np.uint32(7)}


def save(directory, step, **info):
    directory.save(
        step, {"policy": POLICY | {"on_device": np.arange(3, dtype=np.float32), "empty": np.zeros((0, 2))}}, info
    )
    directory.wait()


def read(path):
    checkpoint = open_checkpoint(path)
    return checkpoint.info, checkpoint.read_arrays("policy")


def test_no_damage_to_any_file_goes_unnoticed(tmp_path):
    save(CheckpointDirectory(tmp_path), 1, note="abc")
    info, arrays = read(tmp_path / "1")
    assert_same_bits(arrays, POLICY | {"on_device": np.arange(3, dtype=np.float32)})
    problems = []
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]:
        data = path.read_bytes()
        middle = len(data) // 2
        for damaged in (data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :], data[:middle]):
            path.write_bytes(damaged)
            try:
                found = read(tmp_path / "1")
            except CheckpointError as error:
                problems.append(str(error))
            else:  # a file that restoring does not need
                assert found[0] == info
                assert_same_bits(found[1], arrays)
        path.write_bytes(data)
    assert any("policy weights fails its checksum" in problem for problem in problems)
    assert any("manifest" in problem for problem in problems)


@pytest.mark.parametrize(("step", "keep"), [(1, 1), (2, 1), (2, 2)])
def test_a_kill_between_any_two_renames_leaves_a_checkpoint(tmp_path, monkeypatch, step, keep):
    directory, moments, rename = CheckpointDirectory(tmp_path / "directory", keep), [], Path.rename
    save(directory, 1, age="old")

    def rename_and_copy(path, target):
        renamed = rename(path, target)
        moments.append(shutil.copytree(directory.folder, tmp_path / str(len(moments))))
        return renamed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_and_copy)
        save(directory, step, age="new")
    ages = []
    for killed in map(CheckpointDirectory, moments):
        before = read(next(iter(killed.steps().values())))[0]
        killed.tidy()
        assert {path.name for path in killed.folder.iterdir()} == set(map(str, killed.steps()))
        assert read(next(iter(killed.steps().values())))[0] == before
        ages.append(before["age"])
    assert ages[-1] == "new"
    assert len(directory.steps()) == keep


def test_rotation_spares_a_checkpoint_that_someone_added_a_file_to(tmp_path):
    directory = CheckpointDirectory(tmp_path, keep=1)
    save(directory, 1)
    (tmp_path / "1/notes.txt").write_text("mine")
    save(directory, 2)
    save(directory, 3)
    assert list(directory.steps()) == [3, 1]


def test_another_shape_or_dtype_is_refused(tmp_path):
    save(CheckpointDirectory(tmp_path), 1)
    template = POLICY | {"on_device": np.zeros(3, np.float32), "empty": np.zeros((0, 2))}
    checkpoint = open_checkpoint(tmp_path / "1")
    assert checkpoint.read("policy", template)["empty"].shape == (0, 2)
    for other in (np.zeros(4, np.float32), np.zeros(3, np.int32)):
        with pytest.raises(ConfigError, match=r"holds float32\[3\] for policy on_device"):
            checkpoint.read("policy", template | {"on_device": other})


def test_a_newer_format_is_refused_rather_than_called_damaged(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_format, "CHECKPOINT_VERSION", 3)
        save(CheckpointDirectory(tmp_path), 1)
    assert json.loads((tmp_path / "1/manifest/metadata").read_text())["content"]["version"] == 3
    with pytest.raises(ConfigError, match="format version 3; upgrade"):
        open_checkpoint(tmp_path / "1")
