import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.sweeps import space
from tests.support.runs import COMMAND, write_config

pytest.importorskip("optuna")
from border_jax.sweeps.search import Search

RATES = {"agent.learning_rate": {"low": 1e-6, "high": 0.1, "log": True}}
POOR = {
    "env": {"entry_point": "tests.agents.test_scores:Aim", "backend": "jax", "kwargs": {"discrete": True}},
    "agent": {"hidden": [16], "learning_rate": 1e-8, "tau": 0.1, "gamma": 0.9, "batch_size": 32},
    "trainer": {"max_opts": 600, "warmup_period": 200},
}


def test_a_search_stops_poor_trials_and_survives_a_torn_journal():
    def go_on(count, until=None):
        search = Search(Path(), space.checked(RATES), "the config", 0)
        for trial in search.unfinished(count):
            values = search.values(trial)
            if trial.number == until:
                return values
            score = -abs(values["agent.learning_rate"] - 0.01)
            poor = any(search.is_poor(trial, rung / 6, score) for rung in range(1, 7))
            search.end(trial, None if trial.number == 2 else score, poor and trial.number != 2)
        return search.ended()

    running = go_on(20, until=5)
    with Path("trials.journal").open("ab") as journal:
        journal.write(b'{"op_code": 5, "wor')
    assert len(go_on(20)) == 20
    trials = go_on(30)
    assert [trial["number"] for trial in trials] == list(range(30)) and trials[5]["values"] == running
    assert trials[2]["status"] == "failed" and sum(trial["share"] for trial in trials) < 15
    assert max(trial["score"] for trial in trials if trial["status"] == "finished") > -0.004
    with pytest.raises(bj.ConfigError, match="another space"):
        Search(Path(), {"agent.tau": [1]}, "the config", 0)


@pytest.mark.parametrize(
    "given", [{"seed": [1]}, {"agent.tau": 3}, {"agent.tau": {"low": 0, "high": 1, "log": True}}, {"agent.tau": []}]
)
def test_a_bad_space_is_refused_before_anything_is_written(given):
    with pytest.raises(bj.ConfigError, match=next(iter(given))):
        bj.tune(POOR, trials=1, out="search", space=given)
    assert not Path("search").exists()


@pytest.mark.timeout(900)
def test_it_goes_on_after_a_kill_and_says_that_it_helped(capsys, monkeypatch):
    arguments = [
        "tune",
        write_config(POOR),
        "--trials",
        "2",
        "--out",
        "search",
        "--space",
        "agent.learning_rate=[0.01]",
    ]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        while not Path("search/trial_1").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGKILL)
    finished = Path("search/trial_0/train.log").read_bytes()
    monkeypatch.setattr("border_jax.sweeps.tune._FINALISTS", 1)  # Both trials have the same settings.
    monkeypatch.setattr("border_jax.sweeps.tune._FRESH_SEEDS", 2)
    assert main(arguments) == 0
    assert "scores" in capsys.readouterr().out and Path("search/trial_0/train.log").read_bytes() == finished
    result = json.loads(Path("search/tune.json").read_text())
    assert (
        len(result["trials"]) == 2
        and result["best"] == {"agent.learning_rate": 0.01}
        and Path("search/tune.png").exists()
    )
    assert bj.train("search/best.yaml", out="run")["eval_reward"] > 0.8 > max(result["fresh_scores"]["start"])
