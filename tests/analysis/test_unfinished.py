"""A run that did not reach its end is marked, and is in no figure of the finished ones."""

import json
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from border_jax.tensorboard import tb_create_range_plots


@pytest.fixture
def end_early(write_run, write_log):
    def end_early(folder, seed, status):
        write_run(folder, {seed: 0})
        shutil.rmtree(Path(folder, "tensorboard"))
        write_log(Path(folder, "tensorboard"), -50, steps=[10])
        Path(folder, "summary.json").write_text(json.dumps({"status": status}))

    for seed, final in enumerate([1, 3]):
        write_run(f"runs/sac/{seed}", {seed: final})
    return end_early


def rows(cli, *arguments):
    return [(row["run"], row["seeds"], row["mean"]) for row in cli("table", *arguments, "--format", "csv").rows]


@pytest.mark.parametrize("status", ["failed", "running", "interrupted", "time_limit", "stopped"])
def test_it_has_a_row_of_its_own(status, end_early, cli):
    end_early("runs/sac/2", 2, status)
    marked = (f"sac (unfinished: {status}, step 10)", "1", "-50.0")
    assert rows(cli, "runs") == [("sac", "2", "2.0"), marked]
    assert rows(cli, "runs/sac/2") == [marked]
    assert [row[0] for row in rows(cli, "runs", "--label", "A")] == ["A", marked[0].replace("sac", "A")]


def test_it_has_a_curve_of_its_own_and_does_not_cut_the_others_short(end_early, cli, caplog):
    end_early("runs/sac/2", 2, "failed")
    lines = tb_create_range_plots("runs", "step", "eval_reward", ax=Figure().add_subplot()).lines
    assert {line.get_label(): line.get_xydata().tolist() for line in lines} == {
        "sac (2 seeds)": [[10, 1], [20, 2]],
        "sac (unfinished: failed, step 10) (1 seed)": [[10, -50]],
    }
    assert cli("plot", "runs", "--out", "a.svg").status == 0 and "drawn only" not in caplog.text
    assert all(line.get_label() in Path("a.svg").read_text() for line in lines)


def test_a_crashed_try_does_not_hide_the_finished_run_of_its_seed(end_early, cli):
    end_early("first/sac/0", 0, "failed")
    assert rows(cli, "first", "runs")[0] == ("sac", "2", "2.0")


def test_it_is_no_baseline(end_early, cli):
    end_early("runs/sac/2", 2, "failed")
    assert "no finished row is called 'sac'" in cli("table", "runs/sac/2", "--against", "sac").err


def test_a_run_that_finished_early_at_its_threshold_counts(end_early, cli):
    end_early("runs/sac/2", 2, "finished")
    assert [row[:2] for row in rows(cli, "runs")] == [("sac", "3")]


def test_another_programs_seed_is_unfinished_if_it_would_have_logged_again(write_log, cli):
    for seed, steps in enumerate([(30, 70, 100), (20, 60, 93), (30, 60)]):
        write_log(f"ppo/{seed}", seed, steps=steps)
    assert rows(cli, "ppo") == [("ppo", "2", "0.5"), ("ppo (unfinished: ends early, step 60)", "1", "2.0")]
