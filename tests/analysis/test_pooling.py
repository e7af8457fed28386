from pathlib import Path

import pytest


@pytest.fixture
def pools(cli):
    def pools(*args):
        result = cli("table", *args, "--format", "csv")
        assert result.status == 0, result.err
        return [(row["run"], int(row["seeds"]), float(row["mean"])) for row in result.rows]

    return pools


def test_runs_that_differ_only_in_seed_are_pooled(pools, write_run):
    write_run("runs/sac-0a1b2c3d", {0: 1})
    write_run("runs/sac-99887766", {1: 2, 2: 6})
    write_run("runs/td3-0a1b2c3d", {0: 5}, name="td3")
    assert pools("runs") == [("sac", 3, 3), ("td3", 1, 5)]
    assert pools("runs/td3-0a1b2c3d", "runs") == [("td3", 1, 5), ("sac", 3, 3)]
    assert pools("runs/sac-99887766/tensorboard/seed_2") == [("sac", 1, 6)]


def test_namesakes_are_told_apart_by_their_settings(pools, write_run):
    write_run("runs/sac-aaaaaaaa", {0: 1})
    write_run("runs/sac-bbbbbbbb", {1: 2}, tau=0.1)
    assert pools("runs") == [("sac agent.tau=0.005", 1, 1), ("sac agent.tau=0.1", 1, 2)]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("td3/0", "td3/1", "td3"),
        ("td3_seed0", "td3_seed1", "td3"),
        ("td3-0", "td3-1", "td3"),
        ("a", "b", "a+b"),
    ],
)
def test_a_pool_is_named_by_what_its_folders_share(pools, write_run, first, second, name):
    write_run(f"runs/{first}", {0: 1})
    write_run(f"runs/{second}", {1: 3})
    assert pools("runs") == pools(f"runs/{first}", f"runs/{second}") == [(name, 2, 2)]


def test_a_repeated_seed_counts_once(pools, write_run, caplog):
    write_run("a", {0: 1, 1: 3})
    write_run("b", {1: 3})
    assert pools("a", "b") == [("a", 2, 2)]
    assert "has the config and seed of" in caplog.text
    assert pools("a", "b", "--label", "A", "B") == [("A", 2, 2), ("B", 1, 3)]


def test_other_programs_logs_are_pooled_by_folder_name(pools, write_log):
    for folder in ("ppo/1", "ppo/2", "dqn_seed0/log", "dqn_seed1/log", "lr_1", "lr_2"):
        write_log(Path("logs", folder), 1)
    assert pools("logs") == [("dqn/log", 2, 1), ("lr_1", 1, 1), ("lr_2", 1, 1), ("ppo", 2, 1)]


def test_other_programs_namesakes_are_told_apart_by_path(pools, write_log):
    write_log("old/ppo", 1)
    write_log("new/ppo", 2)
    assert pools("old/ppo", "new/ppo") == [("old/ppo", 1, 1), ("new/ppo", 1, 2)]


def test_labels_name_pools_or_paths_and_equal_labels_pool(pools, write_log):
    for final, folder in enumerate(("a/x", "a/y", "b/x")):
        write_log(folder, final)
    assert pools("a", "b", "--label", "A", "B") == [("A", 2, 0.5), ("B", 1, 2)]
    assert pools("a", "b", "--label", "X", "--label", "Y", "X") == [("X", 2, 1), ("Y", 1, 1)]


def test_one_label_cannot_merge_different_configs(cli, write_run):
    write_run("runs/sac", {0: 1})
    write_run("runs/td3", {1: 1}, name="td3")
    result = cli("table", "runs", "--label", "all")
    assert (result.status, result.err) == (2, "error: --label: got 1; give one for each of 'sac', 'td3'\n")


def test_a_log_without_the_tag_is_left_out_with_a_warning(pools, write_log, caplog):
    write_log("logs/train", 1, tag="loss")
    write_log("logs/test", 2)
    assert pools("logs") == [("test", 1, 2)]
    assert "logs/train has no 'eval_reward'" in caplog.text


def test_an_unreadable_config_falls_back_to_the_folder_name(pools, write_run, caplog):
    write_run("a", {0: 1, 1: 3})
    Path("a/config.yaml").write_text("seed: [")
    assert pools("a") == [("a", 2, 2)]
    assert "is not plain YAML" in caplog.text


def test_a_table_warns_of_finished_seeds_that_end_at_different_steps(write_log, cli, caplog):
    for seed, steps in enumerate([(10, 20), (10, 15)]):
        write_log(f"ppo/{seed}", 1.0, steps=steps)
    assert cli("table", "ppo").status == 0 and "end at different steps, from 15 to 20" in caplog.text


@pytest.mark.parametrize(("n_seeds", "warns"), [(4, True), (5, False)])
def test_a_table_across_tasks_warns_of_few_seeds(write_run, cli, caplog, n_seeds, warns):
    write_run("sac", dict.fromkeys(range(n_seeds), 1.0))
    with Path("sac/config.yaml").open("a") as config:
        config.write("env: {id: Pendulum-v1}\n")
    assert cli("table", "sac", "--across", "env").status == 0 and ("fewer than five seeds" in caplog.text) == warns
