"""For any table, `policy(rows)`, `predict`, ONNX and a run that starts from this one all decide alike."""

import os
import tempfile
from contextlib import chdir
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import border_jax as bj
from border_jax.cli import main

pd, runtime = pytest.importorskip("pandas"), pytest.importorskip("onnxruntime")

N_EPISODES, LENGTH = 24, 4
N_ROWS = N_EPISODES * LENGTH
KINDS = ("number", "money", "far", "text", "code", "truth", "date", "moment")
MARKERS = ("nothing", "episode", "episode and time", "terminals", "timeouts and time", "episode and terminals")


@dataclass(frozen=True)
class Drawn:
    kinds: tuple
    gap: str | None  # How the table writes one, if it has any.
    untidy: bool  # Whether its text comes in several spellings.
    markers: str
    actions: str
    memory: bool
    semicolons: bool
    seed: int = 0


def draw_column(kind, table, rng):
    """Its cells as the file has them, and its values as ONNX takes them."""
    draws = rng.random(N_ROWS)
    if kind in ("text", "code"):
        cells = np.array(["north", "Süd", "far east"] if kind == "text" else ["7", "1", "1,000"], object)
        cells = cells[(3 * draws).astype(int)]
        if table.untidy:
            spellings = [str, str.upper, lambda cell: f"{cell}   ", lambda cell: "7.0" if cell == "7" else cell]
            cells = np.array([spellings[rng.integers(4)](cell) for cell in cells], object)
        return cells, cells
    if kind in ("date", "moment"):
        unit = 86_400 if kind == "date" else 60
        seconds = (1.7e9 + 4e7 * draws) // unit * unit
        form = ("%d.%m.%Y" if table.semicolons else "%m/%d/%Y" if table.untidy else "%Y-%m-%d") + " %H:%M" * (
            unit == 60
        )
        return np.array(pd.to_datetime(seconds, unit="s").strftime(form), object), seconds
    if kind == "truth":
        return np.where(draws < 0.5, "no", "TRUE" if table.untidy else "yes").astype(object), np.float32(draws >= 0.5)
    values = np.round(1.7e9 + 50 * draws if kind == "far" else 3_000 * draws, 2)
    cells = [f"${value:,.2f}" if kind == "money" else f"{value:.2f}" for value in values]
    return np.array(
        [cell.translate(str.maketrans(".,", ",.")) if table.semicolons else cell for cell in cells], object
    ), values


def draw_log(table):
    """The log, ONNX's inputs, and the config's `columns`. An episode's rows stand together, in their order."""
    rng, log, feed = np.random.default_rng(table.seed), {}, {}
    for index, kind in enumerate(table.kinds):
        name = f"{kind} {index}"
        log[name], feed[name] = draw_column(kind, table, rng)
        if table.gap is not None:
            gaps = rng.random(N_ROWS) < 0.15
            log[name] = np.where(gaps, table.gap, log[name])
            feed[name] = log[name] if feed[name].dtype == object else np.where(gaps, np.nan, feed[name])
    columns = {"observations": list(log), "rewards": "gain", "actions": table.actions.split()}
    columns["categories"] = [name for name in log if name.startswith("code")] or None
    row = np.arange(N_ROWS)
    log |= {"move": rng.choice(["buy", "hold", "sell"], N_ROWS), "units": rng.permutation(N_ROWS) * 3}
    log |= {"gain": rng.integers(-9, 9, N_ROWS), "time": row, "terminals": row % LENGTH == LENGTH - 1}
    ids = np.array(["1", "1,000", *(f"e{number}" for number in range(N_EPISODES - 2))])
    log |= {"episode": ids[row // LENGTH], "timeouts": log["terminals"]}
    columns |= {role: role for role in table.markers.split() if role in log}
    return pd.DataFrame(log), feed, columns


def as_rows(answers, names):
    """A batch of actions as a list of tuples, whatever form it came in."""
    parts = [answers[name] for name in names] if isinstance(answers, dict) else [answers]
    return list(zip(*(np.ravel(part).tolist() for part in parts), strict=True))


def by_steps(step, length):
    """The actions that `step(rows, memory) -> (actions, memory)` takes, with all episodes side by side."""
    memory, actions = None, [None] * N_ROWS
    for time in range(length):
        actions[time::length], memory = step(slice(time, None, length), memory)
    return actions


def by_policy(policy, log, columns, length):
    def step(rows, memory):
        answers, memory = policy.step(log[rows], memory)
        return as_rows(answers, columns["actions"]), memory

    return by_steps(step, length)


def by_onnx(path, feed, columns, length):
    session = runtime.InferenceSession(path)
    ports, outputs = {port.name: port for port in session.get_inputs()}, [own.name for own in session.get_outputs()]
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}
    feed = {"observation": np.stack(list(feed.values()), -1)} if "observation" in ports else feed

    def step(rows, memory):
        given = {name: values[rows].astype(types[ports[name].type]) for name, values in feed.items()}
        if "memory" in ports:
            given["memory"] = np.zeros((N_ROWS // length, ports["memory"].shape[1]), "f") if memory is None else memory
        found = dict(zip(outputs, session.run(None, given), strict=True))
        answers = (
            found["action"] if "action" in found else {name: found[f"action/{name}"] for name in columns["actions"]}
        )
        return as_rows(answers, columns["actions"]), found.get("next_memory")

    return by_steps(step, length)


def assert_agree(ours, theirs):
    """A near tie, or an amount halfway between two whole numbers, may fall either way, and memory carries that on."""
    assert sum(one != other for one, other in zip(ours, theirs, strict=True)) <= LENGTH


TABLES = st.builds(
    Drawn,
    kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=4).map(tuple),
    gap=st.sampled_from([None, "", "N/A", "NaN"]),
    untidy=st.booleans(),
    markers=st.sampled_from(MARKERS),
    actions=st.sampled_from(["move", "units", "move units"]),
    memory=st.booleans(),
    semicolons=st.booleans(),
    seed=st.integers(0, 99),
)


@settings(
    max_examples=int(os.environ.get("DRAWN_TABLES", 2)),
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(TABLES)
@example(Drawn(("text", "code", "money", "moment"), "N/A", True, "terminals", "move", True, True))
@example(Drawn(("far", "truth", "date", "code"), "", True, "episode and time", "move units", False, False))
@pytest.mark.timeout(0)
def test_every_form_of_a_policy_decides_alike(table):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        log, feed, columns = draw_log(table)
        delimiter, length = ";" if table.semicolons else ",", 1 if table.markers == "nothing" else LENGTH
        log.to_csv("log.csv", sep=delimiter, index=False)
        agent = {
            "hidden": [8],
            "batch_size": 8,
            "memory": {"size": 4, "length": 4, "burn_in": 0} if table.memory else None,
        }
        config = {
            "dataset": {"path": "log.csv", "columns": columns, "holdout": 0},
            "agent": agent,
            "trainer": {"max_opts": 2},
        }
        bj.train(config, out="run")
        policy = bj.load_policy("run")
        expected = by_policy(policy, log, columns, length)

        log.drop(columns=["move", "units"]).to_csv("rows.csv", sep=delimiter, index=False)
        assert main(["predict", "run", "rows.csv", "--out", "decisions.csv"]) == 0
        decisions = pd.read_csv("decisions.csv", sep=delimiter).filter(regex="^action")
        assert_agree(list(decisions.itertuples(index=False, name=None)), expected)

        policy.export("policy.onnx")
        assert_agree(by_onnx("policy.onnx", feed, columns, length), expected)

        log[log.columns[::-1]].to_csv("later.csv", sep=delimiter, index=False)
        turned = {f"dataset.columns.{role}": columns[role][::-1] for role in ("observations", "actions")}
        later = {"dataset.path": "later.csv", "init_from": "run", "agent.learning_rate": 1e-9}
        bj.train(config, later | turned, out="later")
        assert_agree(by_policy(bj.load_policy("later"), log, columns, length), expected)
