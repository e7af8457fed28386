"""A policy meets other files than its log: each is read as it is written, or refused, and never misread."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax import numpy_policy
from border_jax.cli import main
from border_jax.config.data import ColumnsConfig
from border_jax.datasets.dataset import load_dataset
from border_jax.datasets.tables.rows import as_written_in, observations_of
from border_jax.judging.estimates.log import log_for
from border_jax.table_files.reader import TableFile
from tests.support.envs import Counter
from tests.support.runs import tiny

pd = pytest.importorskip("pandas")
SMALL = {"agent": {"hidden": [8], "batch_size": 8}, "trainer": {"max_opts": 2}}


def table_of(cells, path="log.csv", delimiter=","):
    log = pd.DataFrame({"x": cells, "move": np.resize(["go", "stay"], len(cells)), "gain": 1})
    log.to_csv(path, sep=delimiter, index=False)
    return bj.DatasetConfig(path, columns=ColumnsConfig("x", "move", "gain"))


def readings(log_cells, new_cells, delimiter=",", log_delimiter=","):
    """The new cells as `predict` reads them, as `eval --dataset` does, and as `policy()` does."""
    spec = load_dataset(table_of(log_cells, delimiter=log_delimiter), None).spec
    config, table = table_of(new_cells, "new.csv", delimiter), spec.table

    def predict():
        (column,) = as_written_in(TableFile(Path("new.csv"), ["x"]), table, table.columns)
        written = type(table)((column,), table.actions)
        return observations_of(written, {"x": new_cells}, np.arange(len(new_cells)))[0]

    def estimate():
        return load_dataset(config, spec).transitions().obs

    forms = [predict, estimate, lambda: observations_of(table, {"x": new_cells})[0]]
    return forms[: 2 if delimiter == ";" else 3], table


ISO, DAY_FIRST = ["2024-03-09", "2024-03-25"], ["09/03/2024", "25/03/2024"]


@pytest.mark.parametrize(
    ("log_cells", "new_cells", "delimiter", "plainly"),
    [
        (ISO, ["03/09/2024", "03/25/2024"], ",", ISO),
        (ISO, DAY_FIRST, ",", ISO),
        (DAY_FIRST, ["09/03/2024"], ",", ISO[:1]),
        (DAY_FIRST, ["03/09/2024", "03/25/2024"], ",", ISO),
        (["3.16", "4"], ["2,246", "2,25"], ";", [2.246, 2.25]),
        (["3.16", "4"], ["2,246", "1,000.5"], ",", [2246, 1000.5]),
        (["3.16", "1,200.5"], ["2,246"], ",", [2246]),
        (["3.16", "4"], ["$3.16", "$1,200.00"], ",", [3.16, 1200]),
        (["$3.16", "$4"], ["3.16"], ",", [3.16]),
    ],
    ids=str,
)
def test_a_new_file_settles_how_it_is_written(log_cells, new_cells, delimiter, plainly):
    forms, table = readings(log_cells, new_cells, delimiter)
    expected = observations_of(table, {"x": plainly})[0]
    for read in forms:
        found = read()
        np.testing.assert_allclose(*(x["flags"] if isinstance(x, dict) else x for x in (found, expected)), rtol=1e-6)


@pytest.mark.parametrize(
    ("log_cells", "new_cells", "delimiter", "cause"),
    [
        (ISO, ["03/09/2024"], ",", "day and month cannot be told apart"),
        (["09.03.2024", "25.03.2024"], ["03/09/2024"], ",", "day and month cannot be told apart"),
        (["3.16", "4"], ["2,246"], ";", "for thousands or for decimals"),
        (["3.16", "4"], ["2.246"], ";", "for thousands or for decimals"),
        (["3.16", "4"], ["2,246"], ",", "for thousands or for decimals"),
        (["0.05", "0.1"], ["5%"], ",", "is in %, but the policy learned it as plain numbers"),
        (["$3", "$4"], ["€3"], ",", "is in €, but the policy learned it in \\$"),
    ],
    ids=str,
)
def test_what_neither_the_log_nor_the_new_file_settles_is_refused(log_cells, new_cells, delimiter, cause):
    for read in readings(log_cells, new_cells, delimiter)[0]:
        with pytest.raises(bj.ConfigError, match=cause):
            read()


def train_on(log, columns, out="run", **sections):
    log.to_csv("log.csv", index=False)
    bj.train(SMALL | {"dataset": {"path": "log.csv", "columns": columns, "holdout": 0}} | sections, out=out)
    return bj.load_policy(out)


def test_predict_reads_a_long_file_one_way_and_counts_the_categories_that_it_never_saw(caplog, monkeypatch):
    rng, columns = np.random.default_rng(0), {"observations": ["day", "shop"], "actions": "dose", "rewards": "gain"}
    log = pd.DataFrame({"day": ISO * 20, "shop": rng.choice(["a", "b"], 40), "dose": rng.random(40), "gain": 1})
    policy = train_on(log, columns)
    monkeypatch.setattr("border_jax.table_files.reader._BLOCK_BYTES", 1_000)
    pd.DataFrame({"day": ["03/09/2024"] * 300 + ["03/25/2024"], "shop": ["c"] * 3 + ["a"] * 298}).to_csv("new.csv")
    assert main(["predict", "run", "new.csv", "--out", "out.tsv"]) == 0
    assert pd.read_csv("out.tsv", sep="\t").action[5] == pytest.approx(policy({"day": ISO[0], "shop": "a"}), rel=1e-5)
    assert "3 of 301 rows have a category that the policy never saw" in caplog.text

    later = log.assign(day=["03/09/2024", "03/25/2024"] * 20)
    later.to_csv("later.csv", index=False)
    seen = []
    log_for(policy, Path("later.csv")).actions_of(lambda row: seen.append(row["dose"]) or 0.5, 0)
    assert seen == pytest.approx(log.dose.tolist())


@pytest.mark.parametrize(
    ("ids", "count"), [(["1,000", "1"], 2), (["2.000", "2"], 2), (["7.0", "7"], 1), (["1000.000", "1000"], 1)], ids=str
)
def test_ids_and_categories_are_the_same_only_if_they_are_the_same_number_in_any_notation(ids, count):
    pd.DataFrame({"id": np.repeat(ids, 3), "move": ["go", "stay"] * 3, "gain": 1}).to_csv("log.csv", index=False)
    columns = ColumnsConfig("id", "move", "gain", episode="id", categories="id")
    dataset = load_dataset(bj.DatasetConfig("log.csv", columns=columns), None)
    assert dataset.transitions().first.sum() == len(dataset.spec.table.columns[0].spellings) == count


@pytest.mark.parametrize("marker", ["terminals", "timeouts", "next_observations"])
def test_with_memory_predict_follows_the_episodes_and_the_actions_of_the_log(marker):
    rng, n = np.random.default_rng(0), 60
    log = pd.DataFrame({"x": rng.random(n), "dose": rng.random(n), "gain": rng.random(n)})
    log["end"] = np.arange(n) % 3 == 2
    log["later"] = np.where(log.end, 5.0, log.x.shift(-1))
    columns = {
        "observations": "x",
        "actions": "dose",
        "rewards": "gain",
        marker: "later" if "next" in marker else "end",
    }
    memory = {"size": 4, "length": 4, "burn_in": 0, "sees_reward": True}
    policy = train_on(log, columns, agent=SMALL["agent"] | {"memory": memory})
    log.loc[1::6, "dose"] = np.nan  # Where the file has none, the policy's own action counts.
    log.to_csv("new.csv", index=False)

    expected, memory = [], None
    for row in log.itertuples():
        action, memory = policy.step({"x": row.x}, memory, log.gain.get(row.Index - 1, 0))
        if not np.isnan(row.dose):
            memory = np.array(memory)
            memory[-2] = policy.spec.action.from_env(np.float32([[row.dose]]))[0, 0]
        memory = None if row.end else memory
        expected.append(action.item())
    assert main(["predict", "run", "new.csv", "--out", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").action, expected, atol=1e-5)

    log.drop(columns=["end", "later"]).to_csv("unmarked.csv", index=False)
    assert main(["predict", "run", "unmarked.csv", "--out", "out.csv"]) == 2


@pytest.mark.parametrize(
    ("actions", "suffix"),
    [
        (lambda draws: draws < 0.5, ".h5"),
        (lambda draws: (3 * draws).astype(int) + 2, ".npz"),
        (lambda draws: (500 * draws).astype(int), ".npz"),
        (lambda draws: np.stack([np.float32(draws[:, 0] < 0.5), np.round(9 * draws[:, 1]), draws[:, 0]], -1), ".npz"),
    ],
    ids=["switches", "gears", "counts", "floats beside an amount"],
)
def test_whole_numbers_in_arrays_are_answered_with_whole_numbers(actions, suffix):
    rng = np.random.default_rng(0)
    arrays = {"observations": rng.normal(size=(200, 3)), "actions": actions(rng.random((200, 2)))}
    arrays |= {"rewards": rng.random(200), "terminals": np.ones(200)}
    if suffix == ".npz":
        np.savez("data.npz", **arrays)
    else:
        with pytest.importorskip("h5py").File("data.h5", "w") as file:
            file.update(arrays)
    bj.train(SMALL | {"dataset": f"data{suffix}"}, out="run")
    answers = (policy := bj.load_policy("run"))(arrays["observations"])
    assert (answers[:, :2] % 1 == 0).all() and (answers[:, 2:] % 1 != 0).all()
    assert (answers >= arrays["actions"].min(0) - (np.arange(answers.shape[1]) == 2) * 2).all()
    if policy.spec.action.n_continuous:
        policy.export("policy.npz")
        np.testing.assert_allclose(numpy_policy.load("policy.npz")(arrays["observations"]), answers, atol=1e-4)


def test_several_columns_of_counts_in_a_table_are_answered_with_whole_numbers():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.random(99), "a": 3 * np.arange(99), "b": rng.random(99), "gain": 1})
    answers = train_on(log, {"observations": "x", "actions": ["a", "b"], "rewards": "gain"})(log)
    assert (answers[:, 0] % 1 == 0).all() and (answers[:, 1] % 1 != 0).all()


class Huge(Counter):
    def __init__(self, obs=0.0, reward=0.0):
        super().__init__()
        self.obs, self.reward = obs, reward

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs + np.float32(self.obs * (action == 1)), self.reward * (action == 1), *rest


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [({"obs": 3e38}, r"observation entry\[0] reaches 3e\+38"), ({"reward": 1e20}, "reward reaches 1e")],
)
def test_values_too_large_for_float32_are_named_as_the_cause(kwargs, cause):
    with pytest.raises(bj.NonFiniteError, match=cause):
        bj.train(tiny(), {"env": {"id": None, "entry_point": f"{__name__}:Huge", "kwargs": kwargs}}, out="run")


def test_in_a_table_they_are_refused_before_training():
    log = pd.DataFrame({"x": [0, 1], "size": [1, 3e38], "move": ["go", "stay"], "gain": 1})
    with pytest.raises(bj.ConfigError, match="observation 'size' reaches 3e"):
        train_on(log, {"observations": ["x", "size"], "actions": "move", "rewards": "gain"})


def test_a_long_cell_is_read_up_to_the_limit_and_named_beyond_it():
    def load(note):
        Path("log.csv").write_text(f'x,move,gain,note\n1,go,1,"a\nb"\n2,stay,1,{note}\n')
        return load_dataset(bj.DatasetConfig("log.csv", columns=ColumnsConfig("x", "move", "gain")), None)

    assert len(load("n" * 300_000)) == 2
    with pytest.raises(bj.ConfigError, match="line 4 is longer than 4 MiB"):
        load("n" * 30_000_000)


@pytest.mark.parametrize("name", ["log.tsv", "data.h5", "data.HDF5"])
def test_data_in_the_place_of_a_config_is_called_data(name):
    Path(name).write_bytes(b"\x89HDF\ta")
    with pytest.raises(bj.ConfigError, match="is data, not a config"):
        bj.train(name)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a log, a run of it, and a rule."""
    folder = tmp_path_factory.mktemp("work")
    pd.DataFrame({"x": np.arange(40.0), "move": ["go", "stay"] * 20, "gain": 1}).to_csv(folder / "log.csv", index=False)
    columns = {"observations": "x", "actions": "move", "rewards": "gain"}
    bj.train(SMALL | {"dataset": {"path": folder / "log.csv", "columns": columns, "holdout": 0}}, out=folder / "run")
    (folder / "new.csv").write_text("x\n1\n")
    (folder / "link.csv").symlink_to(folder / "new.csv")
    (folder / "stay_rule.py").write_text("def stay(row):\n    return 'stay'\n")
    return folder


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report run --dataset new.csv --out new.csv", "is an input"),
        ("report run --out log.csv", "is an input"),
        ("report run --against stay_rule:stay --out stay_rule.py", "is an input"),
        ("predict run new.csv --out link.csv", "is an input"),
        ("predict run new.csv --out ./log.csv", "is an input"),
        ("export run --out run/.run-id", "is an input"),
        ("export run --out policy.c", ".onnx (ONNX), .npz"),
        ("export run --out policy.tflite", ".onnx (ONNX), .npz"),
        ("predict run new.csv --out out.xlsx", "the formats are .csv"),
        ("report run --out report.pdf", "the formats are .html"),
        ("collect CartPole-v1 --policy random --episodes 1 --out data.csv", "the formats are .npz"),
    ],
)
def test_no_command_overwrites_an_input_or_writes_another_format_than_its_name_says(trained, line, cause, capsys):
    os.chdir(trained)

    def files():
        return {path: path.read_bytes() for path in trained.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    before = files()
    assert main(line.split()) == 2 and cause in capsys.readouterr().err
    assert files() == before


def test_a_full_disk_names_the_file(trained, monkeypatch, capsys):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    assert main(["export", str(trained / "run"), "--out", "policy.npz"]) == 1
    assert "No space left on device" in (error := capsys.readouterr().err) and "policy.npz" in error
