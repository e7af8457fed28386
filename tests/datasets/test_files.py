"""`.npz` and HDF5 files with D4RL's keys: what they load as, and what is refused."""

from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.cli import main
from border_jax.core.windows import NSteps
from border_jax.datasets.dataset import load_dataset
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from tests.support.runs import tiny, write_config

ROWS = np.arange(6, dtype=np.float32)


def columns(**changes):
    """Three episodes of two rows, fit for Pendulum: one times out, one terminates, one just stops. None drops a key."""
    observations = np.repeat(ROWS + 10 * (ROWS // 2), 3).reshape(6, 3)
    given = {
        "observations": observations,
        "next_observations": observations + 1,
        "actions": ROWS[:, None] / 4,
        "rewards": ROWS,
        "terminals": ROWS == 3,
        "timeouts": ROWS == 1,
    }
    return {key: value for key, value in (given | changes).items() if value is not None}


def write(data, path="data.npz"):
    if path.endswith(".npz"):
        np.savez(path, **data)
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(data)
            file["metadata/algorithm"] = "text, which is not read"
    return path


def load(data, observation=None, action=None, path="data.npz"):
    spec = action and Spec(ObservationSpec.of(observation or spaces.Box(-99, 99, (3,))), ActionSpec.of(action))
    return load_dataset(bj.DatasetConfig(write(data, path)), spec)


@pytest.mark.parametrize("path", ["data.npz", "data.hdf5"])
@pytest.mark.parametrize(
    "restyle",
    [
        pytest.param(lambda x: x, id="float32 and booleans"),
        pytest.param(lambda x: x.astype(np.float64), id="float64"),
        pytest.param(lambda x: x.astype(np.int8) if x.dtype == bool else x.astype(np.float16), id="narrow types"),
        pytest.param(lambda x: x.reshape(6, -1), id="rewards and flags as columns"),
        pytest.param(lambda x: x.squeeze(), id="flat actions"),
        pytest.param(lambda x: np.asfortranarray(x.astype(">f4")), id="big-endian and column-major"),
    ],
)
def test_files_as_other_tools_write_them_hold_the_same_transitions(path, restyle):
    data = columns()
    dataset = load({key: restyle(value) for key, value in data.items()}, action=spaces.Box(-2, 2, (1,)), path=path)
    got = dataset.transitions()
    assert np.array_equal(got.obs, data["observations"]) and np.array_equal(got.next_obs, data["next_observations"])
    assert got.action[:, 0].tolist() == (ROWS / 8).tolist() and got.reward.tolist() == ROWS.tolist()
    assert got.terminated.tolist() == [0, 0, 0, 1, 0, 0] and got.first.tolist() == [1, 0, 1, 0, 1, 0]


def test_without_successors_a_timeout_gets_none_from_the_next_episode_and_is_not_terminal():
    got = load(columns(next_observations=None)).transitions()
    assert got.reward.tolist() == [0, 2, 3, 4] and got.terminated.tolist() == [0, 0, 1, 0]
    assert got.next_obs[[0, 1, 3], 0].tolist() == [1, 13, 25]
    assert got.first.tolist() == [1, 1, 0, 1]


def test_without_successors_or_timeouts_only_terminals_end_episodes():
    got = load(columns(next_observations=None, timeouts=None, observations=np.repeat(ROWS, 3).reshape(6, 3)))
    got = got.transitions()
    assert got.reward.tolist() == [0, 1, 2, 3, 4] and got.first.tolist() == [1, 0, 0, 0, 1]


@pytest.mark.parametrize("dropped", [{}, {"timeouts": None}])
def test_n_step_returns_stay_within_episodes(dropped):
    dataset = load(columns(**dropped))
    reader = ReplayBuffer(bj.ReplayBufferConfig(n_step=3), dataset.spec, 1, 6, NSteps(0.5, 3))
    ring = jax.device_put(dataset.ring)
    batch = reader.read(ring, np.zeros(6, np.int32), np.arange(6, dtype=np.int32), np.ones(6))
    assert batch.reward.tolist() == [0.5, 1, 3.5, 3, 6.5, 5]
    assert batch.discount.tolist() == [0.25, 0.5, 0, 0, 0.25, 0.5]


def test_actions_are_rescaled_as_the_envs_are():
    space = spaces.Box(np.float32([0, -1]), np.float32([1, 3]))
    actions = np.tile([[0, -1], [0.5, 1], [1, 3]], (2, 1))
    dataset = load(columns(actions=actions), action=space)
    assert dataset.transitions().action[:3].tolist() == [[-1, -1], [0, 0], [1, 1]]
    assert np.array_equal(dataset.spec.action.to_env(dataset.transitions().action), actions)


def test_whole_floats_are_continuous_actions_that_map_back_to_themselves():
    dataset = load(columns(actions=np.tile([[2.0, 5.0]], (6, 1))))
    assert (dataset.spec.action.kind, dataset.spec.action.size) == ("continuous", 2)
    assert dataset.spec.action.to_env(dataset.transitions().action[0]).tolist() == [2, 5]


@pytest.mark.parametrize(("space", "size"), [(spaces.Discrete(5), 5), (None, 4)])
def test_the_env_decides_the_number_of_discrete_actions(space, size):
    dataset = load(columns(actions=np.array([0, 2, 3] * 2)), action=space)
    assert dataset.spec.action.size == size and dataset.transitions().action[:3].tolist() == [0, 2, 3]


def test_discrete_spaces_may_start_anywhere():
    values = np.array([-1, 0, 1] * 2)
    space = spaces.Discrete(3, start=-1)
    got = load(columns(observations=values, next_observations=values, actions=values), space, space).transitions()
    assert got.action[:3].tolist() == [0, 1, 2] and np.array_equal(got.obs[:3], np.eye(3))


@pytest.mark.parametrize("path", ["data.npz", "data.hdf5"])
def test_nested_observations_are_read_without_an_env(path):
    parts = {"arm/0": ROWS, "arm/1": np.ones((6, 2)), "camera": np.full((6, 8, 8, 3), 7, np.uint8)}
    nested = {f"{key}/{name}": part for key in ("observations", "next_observations") for name, part in parts.items()}
    dataset = load(columns(observations=None, next_observations=None, **nested), path=path)
    raw = {"arm": (5, [1, 1]), "camera": parts["camera"][5]}
    for name, part in dataset.spec.observation.encode(raw).items():
        assert np.array_equal(dataset.transitions().obs[name][5], part)
    assert dataset.transitions().obs["image/camera"].dtype == np.uint8


def spoiled(key, row, value):
    column = columns()[key].astype(np.float64)
    column[row] = value
    return {key: column}


def refusal(path, capsys, agent="iql"):
    assert main(["train", write_config(tiny(agent, {"dataset": path})), "--out", "run"]) == 2
    message = capsys.readouterr().err
    assert path in message and "Traceback" not in message and not Path("run").exists()
    return message


@pytest.mark.parametrize("path", ["data.npz", "data.hdf5"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({key: None}, f"has no key {key!r}") for key in ("observations", "actions", "rewards", "terminals")),
        ({"rewards": None, "reward": ROWS}, "did you mean 'reward'"),
        *(
            ({key: columns()[key][:5]}, f"{key!r} has 5 rows, but 'rewards' has 6")
            for key in columns()
            if key[0] != "r"
        ),
        *((spoiled(key, 4, np.nan), f"{key!r} is NaN, or infinite in float32 in row 4") for key in columns()),
        (spoiled("rewards", 2, 1e300), "'rewards' is NaN, or infinite in float32 in row 2"),
        (spoiled("terminals", 1, 2), "'terminals' is neither 0 nor 1 in row 1"),
        (spoiled("actions", 5, 3), "'actions' is outside the env's space in row 5"),
        ({"observations": np.zeros((6, 4))}, "'observations' has rows of shape (4,), but the env has (3,)"),
        ({"actions": np.zeros((6, 2))}, "'actions' has rows of shape (2,), but the env has (1,)"),
        ({"rewards": np.zeros((6, 2))}, "'rewards' should have one value a row"),
        ({"rewards": np.zeros(0)}, "'rewards' has no rows"),
        ({"rewards": np.array([b"high"] * 6)}, "'rewards' should hold numbers"),
        ({"next_observations": None, "timeouts": np.ones(6), "terminals": np.zeros(6)}, "no row with a successor"),
    ],
)
def test_bad_content_exits_2_naming_the_key_and_row(changes, message, path, capsys):
    assert message in refusal(write(columns(**changes), path), capsys)


@pytest.mark.parametrize("action", [2, -1, 0.5])
def test_a_discrete_action_that_the_env_lacks_exits_2(action, capsys):
    observations = np.zeros((6, *gym.make("CartPole-v1").observation_space.shape))
    data = columns(observations=observations, next_observations=None, actions=np.array([0, 1, 0, action, 1, 0]))
    assert "'actions' is outside the env's space in row 3" in refusal(write(data), capsys, "dqn")


def test_the_row_of_a_fault_is_right_far_into_a_file():
    data = {key: np.zeros((200_000, *value.shape[1:])) for key, value in columns().items()}
    data["observations"][150_001, 2] = np.inf
    with pytest.raises(bj.ConfigError, match=r"'observations' .* in row 150001 "):
        load(data)


@pytest.mark.parametrize("path", ["data.npz", "data.hdf5"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.99])
def test_a_cut_off_file_exits_2(path, kept, capsys):
    whole = Path(write(columns(), path)).read_bytes()
    Path(path).write_bytes(whole[: int(kept * len(whole))])
    assert ("cut off" if kept else "neither an .npz nor an HDF5 file") in refusal(path, capsys)


def test_a_flipped_bit_in_an_npz_exits_2_naming_the_key(capsys):
    whole = bytearray(Path(write(columns())).read_bytes())
    whole[whole.index(ROWS.tobytes()) + 4] ^= 1
    Path("data.npz").write_bytes(whole)
    assert "'rewards' is damaged" in refusal("data.npz", capsys)


def test_a_missing_file_exits_2(capsys):
    assert "No such file" in refusal("absent.npz", capsys)


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_objects_in_a_file_are_never_unpickled(capsys):
    path = write(columns(rewards=np.array([LeavesAMark()] * 6), infos=np.array([LeavesAMark()])))
    assert "Python objects" in refusal(path, capsys)
    assert len(load(columns(infos=np.array([LeavesAMark()])))) == 6
    assert not Path("unpickled").exists()
