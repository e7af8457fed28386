"""Every step of an env may be a command to a device: each is counted, few are spent, and none is sent blindly again."""

import json
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.cli import main
from border_jax.core.types import ENDED, LENGTH
from border_jax.envs.step_count import StepCount
from border_jax.judging.waves import Waves
from tests.support.plants import commands
from tests.support.runs import assert_same_bits, command, logged, saved_arrays, write_config

FOR_THE_CHECK = 250  # More than the env check takes in any of these runs.


def plant(name="Plant", trainer=None, **env):
    """A small agent, and for evaluation nothing but the defaults."""
    return {
        "env": {"entry_point": f"tests.support.plants:{name}", **env},
        "agent": {"hidden": [8], "batch_size": 8, "gamma": 0.99},
        "replay": {"capacity": 100},
        "trainer": {"warmup_period": 20, **(trainer or {})},
    }


def commands_of(*arguments, **options):
    before = len(commands())
    return bj.train(*arguments, **options, out="run"), commands()[before:]


def test_a_device_that_does_not_repeat_is_never_sent_its_old_actions():
    config = plant("Device", {"max_env_steps": 150, "eval_episodes": 0}, single_instance=True)
    bj.train(config, out="run")
    summary, sent = commands_of(config, {"trainer.max_env_steps": 160})
    assert len(sent) == 10 and not summary["exact"]
    assert summary["total_env_steps"] == len(commands())


def test_old_actions_stop_at_the_first_observation_that_differs_and_are_never_tried_again():
    config = plant("Drifts", {"max_env_steps": 150, "eval_episodes": 0}, single_instance=True)
    trained = commands_of(config)[1][-150:]
    summary, sent = commands_of(config, {"trainer.max_env_steps": 160})
    assert sent[:150] == trained and len(sent) == 160 and summary["exact"]

    Path("drift.txt").write_text("7")
    summary, sent = commands_of(config, {"trainer.max_env_steps": 170})
    assert sent[:7] == trained[:7] and len(sent) == 17 and not summary["exact"]
    assert len(commands_of(config, {"trainer.max_env_steps": 180})[1]) == 10


def test_a_stored_run_of_0_3_checks_its_old_actions_against_replay(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).parent.parent / "fixtures/stopped_runs/release_0_3/single_instance.zip").extractall()
    monkeypatch.syspath_prepend(tmp_path)
    tank = pytest.importorskip("envs_of_0_3").Tank
    monkeypatch.setattr(tank, "observe", lambda self: np.array([self.level + 1, 1.7e9 + 60 * self.time]))
    sent, step = [], tank.step
    monkeypatch.setattr(tank, "step", lambda self, action: sent.append(action) or step(self, action))
    more = {"trainer.max_opts": 36, "trainer.eval_episodes": 0}
    assert not bj.train(**json.loads(Path("call.json").read_text()), overrides=more)["exact"]
    assert len(sent) == 5


@pytest.mark.parametrize(
    ("env", "seeds"),
    [
        ({}, [0]),
        ({"single_instance": True}, [0]),
        ({"kwargs": {"length": 200}}, [0]),
        ({"max_episode_steps": 1_500}, [0]),
        ({"kwargs": {"length": 20}}, [0, 1]),
        ({"name": "three_rigs", "backend": "vector", "num_envs": 3, "kwargs": {"length": 150}}, [0]),
    ],
    ids=["endless", "endless device", "undeclared limit", "long episodes", "two seeds", "vector env"],
)
def test_by_default_judging_takes_no_more_steps_than_training_and_all_are_counted(env, seeds):
    summary, sent = commands_of(plant(trainer={"max_env_steps": 2_100, "opt_interval": 20}, **env), {"seed": seeds})
    trained = 2_100 * len(seeds)
    assert summary["eval_reward"] is not None
    assert trained < len(sent) <= 2 * trained + FOR_THE_CHECK
    assert summary["total_env_steps"] == pytest.approx(len(sent), abs=0 if "backend" not in env else 3)


def test_a_score_is_of_whole_episodes_and_eval_cuts_an_endless_one_where_the_run_did(capsys):
    trainer = {"max_env_steps": 100}
    assert bj.train(plant(trainer=trainer, kwargs={"length": 700, "bonus": 2}), out="ends")["eval_reward"] >= 1_400
    assert bj.train(plant(trainer=trainer, kwargs={"bonus": 2}), out="run")["eval_reward"] <= 3_000
    before = len(commands())
    assert main(["eval", "run", "--episodes", "2"]) == 0
    assert len(commands()) - before == 2_000


def test_evaluation_keys_that_the_user_wrote_are_kept():
    keys = {"max_opts": 60, "eval_interval": 20, "eval_episodes": 3, "eval_max_steps": 400}
    summary, sent = commands_of(plant(trainer=keys))
    assert [step for step, _ in logged("run", "eval_reward")] == [20, 40, 60]
    assert 0 < len(sent) - 3 * 3 * 400 - summary["env_steps"] < FOR_THE_CHECK


def test_evaluations_on_the_way_wait_for_their_share_and_a_stop_changes_none(monkeypatch):
    monkeypatch.setattr("border_jax.training.planning.shares._LEAST_FOR_EVALUATION", 0)
    config = plant(trainer={"max_env_steps": 2_000}, max_episode_steps=50)
    preset = bj.TrainerConfig.from_dict(config.pop("trainer")).with_defaults(eval_interval=100)

    def train(out, stop=None):
        trainer = bj.Trainer.build(preset.replace(model_dir=out), config["env"], None, None, bj.ReplayBufferConfig(100))
        scores = []
        trainer.train(bj.DQN(**config["agent"]), on_eval=lambda *seen: scores.append(seen) or len(scores) == stop)
        return scores

    unbroken = train("unbroken")
    assert [step for step, _ in unbroken] == [300, 600, 900, 1_200, 1_500, 1_800, 1_981]
    assert train("run", stop=2) + train("run") == unbroken
    assert_same_bits(saved_arrays("run", "best"), saved_arrays("unbroken", "best"))
    ours, theirs = (json.loads(Path(run, "summary.json").read_text()) for run in ("run", "unbroken"))
    assert ours["verdict_reason"] == theirs["verdict_reason"] and "new episodes" in ours["verdict_reason"]


@pytest.mark.parametrize(
    "more",
    [{}, {"trainer.eval_interval": 50, "trainer.eval_episodes": 10}, {"seed": [0, 1]}, {"env.kwargs.length": None}],
    ids=["alone", "with evaluation keys", "two seeds", "endless"],
)
def test_the_total_is_never_passed(more):
    config = plant(trainer={"max_total_env_steps": 500}, kwargs={"length": 10})
    summary, sent = commands_of(config, more)
    assert summary["status"] == "finished" and summary["eval_reward"] is not None
    assert 400 < len(sent) == summary["total_env_steps"] <= 500
    summary = bj.train(config, more | {"trainer.max_total_env_steps": 600}, out="run")
    assert 500 < len(commands()) == summary["total_env_steps"] <= 600


def test_a_small_extension_spends_little_and_keeps_the_verdict_on_the_same_best_policy():
    config = plant(trainer={"max_env_steps": 2_100, "opt_interval": 20}, max_episode_steps=100)
    before = bj.train(config, out="run")
    after, sent = commands_of(config, {"trainer.max_env_steps": 2_110})
    assert len(sent) == 10 and after["verdict_reason"] == before["verdict_reason"] and before["verdict"] != "unknown"


def test_a_total_that_comes_later_counts_what_was_spent_before():
    config = plant(trainer={"max_env_steps": 100}, kwargs={"length": 100})
    spent = bj.train(config, out="run")["total_env_steps"]
    summary = bj.train(config, {"trainer.max_env_steps": 5_000, "trainer.max_total_env_steps": spent + 50}, out="run")
    assert summary["env_steps"] == 150 and len(commands()) == spent + 50


def test_steps_that_a_kill_loses_still_count_towards_the_total():
    config = write_config(plant(trainer={"max_total_env_steps": 500}, kwargs={"length": 10}))
    command("train", config, "--out", "run", status=-9, env=os.environ | {"KILL_AT_COMMAND": "300"})
    summary = bj.train(config, out="run")
    assert summary["status"] == "finished" and 300 < len(commands()) <= summary["total_env_steps"] <= 500


def test_actors_keep_to_the_total_although_they_run_ahead():
    config = plant(trainer={"max_total_env_steps": 600}, kwargs={"length": 10})
    summary = bj.train(config | {"actors": {"count": 1, "n_buffer": 5}}, out="run")
    assert summary["env_steps"] == 480 and len(commands()) <= 600
    assert summary["total_env_steps"] == pytest.approx(len(commands()), abs=20)


def test_a_total_is_refused_with_an_evaluator_whose_steps_cannot_be_seen():
    class Own:
        def evaluate(self, policy, seed):
            return {"eval_reward": 0.0}

    trainer = bj.Trainer.build(bj.TrainerConfig(max_total_env_steps=5_000), "CartPole-v1")
    with pytest.raises(bj.ConfigError, match="max_total_env_steps: cannot count"):
        trainer.train(bj.DQN(hidden=(8,), batch_size=8), evaluator=Own())


@given(st.lists(st.integers(1, 120), min_size=1, max_size=12), st.integers(1, 1_500), st.booleans())
def test_waves_play_the_first_episodes_whole_and_never_pass_their_steps(lengths, most_steps, limit_is_known):
    lengths, steps = np.array(lengths), StepCount()

    def play(episodes, cutoff):
        rows = np.zeros((1, len(episodes), 3))
        rows[..., LENGTH], rows[..., ENDED] = np.minimum(lengths[episodes], cutoff), lengths[episodes] <= cutoff
        steps.add(rows[..., LENGTH].sum())
        return rows

    (rows,) = Waves(play, steps, 100, 120 if limit_is_known else None, 1).play_within(len(lengths), most_steps)
    assert steps.taken <= most_steps
    assert rows[:, LENGTH].tolist() == np.minimum(lengths, min(100, most_steps))[: len(rows)].tolist()
    assert len(rows) == len(lengths) or most_steps < 100 * len(lengths)


@pytest.mark.parametrize(("length", "says"), [(None, True), (300, False)])
def test_check_says_when_episodes_do_not_end(length, says, caplog):
    assert main(["check", write_config(plant(kwargs={"length": length}))]) == 0
    assert ("did not end within" in caplog.text) == says


@pytest.mark.parametrize(("name", "seeds"), [("three_rigs", [0]), ("three_rigs", [0, 1]), ("the_lab", [0])])
def test_a_vector_env_is_only_ever_made_with_its_own_number_of_envs(name, seeds):
    config = plant(name, {"max_env_steps": 900, "opt_interval": 3}, backend="vector", num_envs=3) | {"seed": seeds}
    assert bj.train(config, out="run")["verdict"] != "unknown"
    assert bj.train(config, {"trainer.max_env_steps": 930}, out="run")["exact"]
    assert main(["eval", "run", "--episodes", "7", "--against", "random"]) == 0


@pytest.mark.parametrize(
    ("name", "env"), [("Global", {}), ("Reseeds", {}), ("Global", {"single_instance": True})], ids=str
)
def test_evaluations_change_nothing_for_an_env_that_draws_from_the_global_generator(name, env):
    for out, episodes in (("evaluated", 2), ("left alone", 0)):
        np.random.seed(0)
        random.seed(0)
        trainer = {"max_opts": 60, "eval_interval": 20, "eval_episodes": episodes}
        bj.train(plant(name, trainer, kwargs={"length": 7}, **env), out=out)
    assert_same_bits(saved_arrays("evaluated"), saved_arrays("left alone"))


@pytest.mark.parametrize("episodes", [2, 0])
def test_a_changed_eval_env_counts_on_a_finished_run_and_training_is_not_touched(episodes, capsys):
    config = plant("Device", {"max_opts": 40, "eval_interval": 20, "eval_episodes": episodes}, kwargs={"length": 7})
    bj.train(config, out="run")
    before = saved_arrays("run")
    summary = bj.train(config, {"eval_env.kwargs": {"length": 7, "bonus": 100}}, out="run")
    assert summary["exact"] and (not episodes or min(summary["eval_reward"], summary["best_eval_reward"]) >= 700)
    assert_same_bits(saved_arrays("run"), before)
    for checkpoint in ("best", "last"):
        assert main(["eval", "run", "--json", "--episodes", "2", "--checkpoint", checkpoint]) == 0
        assert json.loads(capsys.readouterr().out)["mean"] >= 700
    assert not commands_of(config, {"eval_env.kwargs": {"length": 7, "bonus": 100}})[1]


def test_a_last_policy_that_cannot_be_scored_does_not_lose_to_an_early_one():
    config = plant(trainer={"max_total_env_steps": 1000})
    bj.train(config, out="run")
    summary = bj.train(config, {"trainer.max_total_env_steps": 5000}, out="run")
    assert summary["best_eval_reward"] is None and len(commands()) <= 5000
    assert bj.load_policy("run").opt_steps == summary["opt_steps"] > 2000


def test_a_best_policy_is_never_scored_again_on_part_of_an_episode_and_eval_plays_to_the_time_limit(capsys):
    config = plant(trainer={"max_env_steps": 2000}, max_episode_steps=1500)
    before = bj.train(config, out="run")["best_eval_reward"]
    after = bj.train(config, {"eval_env.kwargs.bonus": -5.0}, out="run")
    assert after["best_eval_reward"] == after["eval_reward"] == before - 5 * 1500
    bj.train(plant(trainer={"max_env_steps": 30}, max_episode_steps=3000, kwargs={"bonus": 10.0}), out="short")
    assert main(["eval", "short", "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] >= 10 * 3000


def test_a_run_that_reached_its_threshold_is_scored_in_a_changed_env_before_it_trains_on():
    config = plant(trainer={"max_opts": 60, "eval_interval": 20, "eval_threshold": 0}, kwargs={"length": 5})
    assert bj.train(config, out="run")["opt_steps"] == 20
    assert bj.train(config, {"eval_env.kwargs": {"length": 5, "bonus": 0.5}}, out="run")["opt_steps"] == 20


def test_a_total_is_refused_where_actors_or_a_search_could_not_keep_to_it():
    config = plant(trainer={"max_total_env_steps": 1000}, kwargs={"length": 10})
    with pytest.raises(bj.ConfigError, match=r"max_total_env_steps: is too small for these actors"):
        bj.train(config | {"actors": {}, "replay": {"capacity": 1000}}, out="run")
    with pytest.raises(bj.ConfigError, match=r"max_total_env_steps: cannot hold for a search"):
        bj.tune(config, trials=1, out="search")
    assert not Path("run").exists()
