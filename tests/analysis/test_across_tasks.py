import itertools
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from border_jax import ConfigError
from border_jax.analysis.curves import aggregate_curves
from border_jax.analysis.ranges import read_ranges
from border_jax.analysis.statistics import aggregate, probability_of_improvement
from border_jax.analysis.study import load_study
from border_jax.config.experiment_file import read_experiment
from border_jax.tensorboard import tb_create_range_plots
from border_jax.training.experiment import resolve

SCORES = {
    ("sac", "Hop-v0"): [1, 2, 3, 4],
    ("sac", "Run_Fast-v0"): [50, 100, 200, 1000],
    ("td3", "Hop-v0"): [2, 0, 0, 0],
    ("td3", "Run_Fast-v0"): [100, 100, 0, 0],
}
TASKS = st.lists(st.lists(st.integers(-5, 5), min_size=2, max_size=5).map(np.array), min_size=2, max_size=2)


@pytest.fixture
def write(write_log):
    def write(agent, env, finals, steps=(10, 20), **settings):
        for seed, final in enumerate(finals):
            folder = Path("runs", agent, f"{env}{settings}-{seed}")
            write_log(folder / "tensorboard", final, steps=steps)
            config = {"seed": seed, "env": {"id": env}, "agent": {"name": agent, "gamma": len(env) / 20, **settings}}
            (folder / "config.yaml").write_text(yaml.safe_dump(config))

    return write


@pytest.fixture
def study(write):
    for (agent, env), finals in SCORES.items():
        write(agent, env, finals)
    Path("ranges.csv").write_text("env,low,high\nHop-v0,0,1\nRun_Fast-v0,0,10\n")


def test_the_worked_examples():
    assert aggregate([np.array([1, 2, 3, 100]), np.array([4, 5, 10, 20])], "iqm").center == 5.5
    assert probability_of_improvement([np.array([1, 2])], [np.array([2, 0])]).center == 0.625
    assert np.isnan(aggregate([np.array([1, 2, 3, np.nan])], "iqm").center)


@given(TASKS, TASKS)
def test_the_estimates_are_those_of_scipy(tasks, others):
    assert aggregate(tasks, "iqm", 10).center == pytest.approx(stats.trim_mean(np.concatenate(tasks), 0.25))
    assert aggregate(tasks, "mean", 10).center == pytest.approx(np.mean([task.mean() for task in tasks]))
    wins = [stats.mannwhitneyu(x, y).statistic / len(x) / len(y) for x, y in zip(tasks, others, strict=True)]
    assert probability_of_improvement(tasks, others).center == pytest.approx(np.mean(wins))


def test_the_bootstrap_draws_within_each_task():
    assert aggregate([np.zeros(4), np.ones(4)], "iqm") == (0.5, 0.5, 0.5)
    tasks = [np.array([0.0, 1, 5, 7]), np.array([2.0, 3, 11, 4])]
    draws = itertools.product(*(itertools.product(task, repeat=4) for task in tasks))
    exact = np.quantile(stats.trim_mean(np.reshape(list(draws), (-1, 8)), 0.25, axis=1), [0.025, 0.975])
    center, *bounds = aggregate(tasks, "iqm")
    widening = np.sqrt(4 / 3) * 2.447 / 1.96  # t for six degrees of freedom
    assert center + (np.array(bounds) - center) / widening == pytest.approx(exact, abs=0.25)


@pytest.mark.parametrize("counts", [[2], [3], [5], [3, 3], [2] * 6])
def test_an_interval_of_few_seeds_holds_the_truth_about_as_often_as_it_says(counts):
    trials = [np.random.default_rng(task).normal(size=(1000, count)) for task, count in enumerate(counts)]
    _, low, high = aggregate(trials, "iqm", 400)
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.98  # plain percentiles of two seeds give 0.5


def test_a_table_has_each_task_the_aggregate_and_the_probability_of_improvement(study, cli):
    options = ["table", "runs", "--across", "env", "--normalize", "ranges.csv", "--against", "td3"]
    rows = {(row["run"], row["env"]): row for row in cli(*options, "--format", "csv").rows}
    assert rows.keys() == {*SCORES, ("sac", "all"), ("td3", "all")}  # gamma was only tuned for each task
    assert [float(rows["sac", env]["iqm"]) for env in ("Hop-v0", "Run_Fast-v0", "all")] == [2.5, 15, 5.5]
    assert float(rows["sac", "all"]["p_improvement"]) == (14.5 / 16 + 13 / 16) / 2
    assert rows["sac", "all"]["seeds"] == "8" and rows["td3", "all"]["p_improvement"] == ""
    assert float(rows["sac", "all"]["ci_low"]) < 5.5 < float(rows["sac", "all"]["ci_high"])
    header, _, first = (" ".join(line.split()) for line in cli(*options, "--format", "latex").out.splitlines()[2:5])
    assert header == r"method & seeds & Hop-v0 & Run\_Fast-v0 & all (normalized iqm) & P(\textgreater{} td3) \\"
    assert first.startswith(r"sac & 4 & $2.500\ [-0.312, 5.312]$ & $15.00\ [")


def test_settings_that_differ_on_one_task_make_methods_and_a_gap_has_no_aggregate(write, cli, caplog):
    write("sac", "A", [1], tau=1)
    write("sac", "B", [2], tau=1)
    write("sac", "A", [3], tau=2)
    rows = cli("table", "runs", "--across", "env", "--format", "csv").rows
    assert [(row["run"][-5:], row["env"], row["iqm"]) for row in rows] == [
        ("tau=1", "A", "1.0"),
        ("tau=1", "B", "2.0"),
        ("tau=1", "all", "1.5"),
        ("tau=2", "A", "3.0"),
    ]
    assert "sac agent.tau=2 has no finished run on B" in caplog.text and "Without --normalize" in caplog.text
    assert "give one for each of" in cli("table", "runs", "--across", "env", "--label", "one").err


def test_labels_name_paths_or_methods(study, cli):
    for paths in (["runs"], ["runs/sac", "runs/td3"]):
        rows = cli("table", *paths, "--across", "env", "--format", "csv", "--label", "Ours", "Base").rows
        assert [row["run"] for row in rows] == ["Ours"] * 3 + ["Base"] * 3
    assert "did you mean 'td3'" in cli("table", "runs", "--across", "env", "--against", "td").err
    assert "needs --across env" in cli("table", "runs", "--normalize", "ranges.csv").err


@pytest.mark.parametrize(
    ("other", "key"),
    [
        ({"env": {"id": "B"}}, "env.id"),
        ({"env": {"id": "A", "kwargs": {"gravity": 3}}}, "env.kwargs.gravity"),
        ({"env": {"id": "A"}, "dataset": {"path": "expert.npz"}}, "dataset.path"),
    ],
)
def test_two_tasks_are_never_pooled_as_seeds(other, key, write_log, cli):
    for seed, config in enumerate([{"env": {"id": "A"}}, other]):
        write_log(f"runs/sac/{seed}/tensorboard", 1)
        Path(f"runs/sac/{seed}/config.yaml").write_text(yaml.safe_dump({"seed": seed, **config}))
    for command in (["table"], ["plot", "--out", "a.png"]):
        result = cli(*command, "runs", "--label", "a", "a")
        assert result.status == 2 and f"'a' has runs that differ in {key}" in result.err and "--across" in result.err
    with pytest.raises(ConfigError, match="tasks are not seeds"):
        tb_create_range_plots("runs", "step", "eval_reward")


def test_an_unfinished_run_is_in_no_cell_aggregate_or_comparison_of_its_method(study, write_log, cli):
    options = ["runs", "--across", "env", "--normalize", "ranges.csv"]
    table = ["table", *options, "--against", "td3", "--format", "csv"]
    before = cli(*table).rows
    write_log("runs/sac/crashed/tensorboard", -99, steps=[10])
    config = yaml.safe_load(Path("runs/sac/Hop-v0{}-0/config.yaml").read_text())
    Path("runs/sac/crashed/config.yaml").write_text(yaml.safe_dump(config | {"seed": 9}))
    Path("runs/sac/crashed/summary.json").write_text('{"status": "failed"}')
    (marked,) = (row for row in cli(*table).rows if row not in before)
    assert ",".join(marked.values()) == "sac (unfinished: failed, step 10),Hop-v0,eval_reward,1,-99.0,,,,,"
    assert len(cli(*table).rows) == len(before) + 1
    assert "| sac (unfinished: failed, step 10) |" in cli("table", *options).out
    assert cli("plot", *options, "--out", "all.svg").status == 0 and marked["run"] in Path("all.svg").read_text()
    runs = load_study([Path("runs")], ["eval_reward"], [], True, Path("ranges.csv"))
    curves, _ = aggregate_curves(runs, "step", "eval_reward")
    assert [curve.name for curve in curves] == ["sac", "td3"] and curves[0].y.center.tolist() == [2.75, 5.5]


def test_the_figure_has_a_panel_for_each_task_and_the_iqm_of_all(study, cli):
    assert cli("plot", "runs", "--across", "env", "--normalize", "ranges.csv", "--out", "all.svg").status == 0
    assert all(f"<!-- {text} -->" in Path("all.svg").read_text() for text in ("Hop-v0", "All tasks", "td3"))
    curves, _ = aggregate_curves(
        load_study([Path("runs")], ["eval_reward"], [], True, Path("ranges.csv")), "step", "eval_reward"
    )
    assert (curves[0].x.tolist(), curves[0].y.center.tolist()) == ([10, 20], [2.75, 5.5])


def test_tasks_with_other_budgets_meet_as_shares_of_them(write):
    write("sac", "A", [2])
    write("sac", "B", [4], steps=(500, 1000))
    (curve,), in_percent = aggregate_curves(
        load_study([Path("runs")], ["eval_reward"], [], True), "step", "eval_reward"
    )
    assert (in_percent, curve.x.tolist(), curve.y.center.tolist()) == (True, [50, 100], [1.5, 3])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffEnv, Low, High\r\n\r\nA , -1.5, 2\r\n,,\r\n",
        "\nhigh;env;low;note\n2;A;\N{MINUS SIGN}1,5;random",
        'env\tlow\thigh\n"A"\t-15e-1\t2\n',
    ],
)
def test_ranges_as_people_save_them(text):
    Path("ranges.csv").write_bytes(text.encode())
    assert read_ranges(Path("ranges.csv"), {"A size=3": "A"}) == {"A size=3": (-1.5, 2)}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("B,0,1", "has no line for A"),
        ("A,1,1", "A: low and high should be two different numbers"),
        ("A,0,1\nA,0,2", "A: has two ranges"),
        ("A,0,12,000", "row 2 has 4 cells"),
        ('A,0,"12,000"', "'12,000' in row 2, whose mark"),
        ("B,0,1\nA,nan,1", "A: .* numbers, got nan"),
        ("A,0", "row 2 has 2 cells"),
        ('A,0,"1\nB,0,1', "not a number, in row 2"),
    ],
)
def test_ranges_that_cannot_be_right_are_refused(lines, message):
    Path("ranges.csv").write_text(f"env,low,high\n{lines}")
    with pytest.raises(ConfigError, match=f"ranges.csv: .*{message}"):
        read_ranges(Path("ranges.csv"), {"A": "A"})


def test_a_point_that_may_mark_thousands_is_refused():
    Path("ranges.csv").write_text("env;low;high\nA;1;12.135")
    with pytest.raises(ConfigError, match="thousands or for decimals"):
        read_ranges(Path("ranges.csv"), {"A": "A"})


def test_methods_are_in_the_order_of_their_values(write, cli):
    for rate in (0.01, 1e-05, 0.005, 0.001):
        write("sac", "A", [rate], tau=rate)
    rows = cli("table", "runs", "--across", "env", "--format", "csv").rows
    assert [row["run"][14:] for row in rows[::2]] == ["1e-05", "0.001", "0.005", "0.01"]


@pytest.mark.parametrize(("options", "changes"), [([], {}), (["--across", "env"], {"trainer.save_interval": 7})])
def test_a_run_of_the_first_release_pools_with_a_new_seed(options, changes, write_log, cli):
    old = Path(__file__).parents[1] / "fixtures/version_1/run"
    write_log("new/tensorboard", 1)
    as_before = {"agent.max_hold": 1, "agent.random_steps": 0, "agent.critic_head_start": 0}
    resolve(read_experiment(old / "config.yaml", {"seed": 2, **as_before, **changes})).save("new/config.yaml")
    assert cli("table", str(old), "new", "--format", "csv", *options).rows[0]["seeds"] == "2"
