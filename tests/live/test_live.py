"""`Live` with its real learner: learning, kills, a full disk and a NaN."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.cli import main
from tests.support.runs import saved_arrays

SPACES = {"observation_space": spaces.Box(-1, 1, (2,)), "action_space": spaces.Discrete(2)}
QUICK = {"agent.hidden": [16], "agent.batch_size": 32, "agent.gamma": 0.9, "trainer.warmup_period": 100}
QUICK |= {"agent.learning_rate": 0.01, "agent.tau": 0.1, "agent.final_step": 500}


def never(observation):
    return 0


def play(live, name, rng):
    """The first action of two should match a sign, and only the second pays for that. There, 0 is best."""
    sign = rng.choice([-1.0, 1.0])
    first = live.act([sign, 0], episode=name)
    second = live.act([0, right := sign * (2 * first.action - 1)], episode=name)
    live.end(name)
    return [(second.id, right - 0.5 * second.action), (first.id, 0)]


def test_it_learns_from_late_rewards_of_many_threads_earns_its_share_and_is_a_run_and_a_dataset(capsys):
    rng = np.random.default_rng(0)
    config = QUICK | {"agent.average_over": 0.2}  # The order of the steps depends on the clock, and so does the noise.
    with bj.Live("run", **SPACES, config=config, fallback=never) as live, ThreadPoolExecutor(4) as threads:
        assert live.status()["share"] == 0.1 and live.status()["interval"] is None
        with pytest.raises(bj.ConfigError, match="in use by another process"):
            bj.Live("run")
        for _ in range(15):
            played = threads.map(play, [live] * 200, range(200), rng.spawn(200))
            for number, value in rng.permutation([pair for pairs in played for pair in pairs]):
                live.reward(int(number), value)
            assert live.wait()
        status = live.status()
        assert status["share"] > 0.5 and status["interval"][0] < 0.94 < status["interval"][1]
        assert status["decisions"] == status["rewarded"] == status["learned_from"] == 6_000
    with pytest.raises(bj.ConfigError, match="is closed"):
        live.act([0, 0])
    # Neither the fallback nor a good policy takes the last of these four, so few samples show its value.
    errors = bj.load_policy("run").values([[1, 0], [-1, 0]]) - np.array([[-0.9, 0.9], [0.9, -0.9]])
    np.testing.assert_array_less(np.abs(errors), [[0.2, 0.2], [0.2, 0.6]])
    assert main(["export", "run", "--out", "policy.npz"]) == 0

    assert main(["eval", "run", "--dataset", "run", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["in_sample"] and found["episodes"] == 3_000
    assert found["weighted"]["value"] == pytest.approx(0.9, abs=0.05)


WORKER = """
import resource, sys
import border_jax as bj
from tests.live.test_live import QUICK, SPACES

live = bj.Live("run", **SPACES, config=QUICK | {"trainer.save_interval": 150})
if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
while True:
    try:
        decision = live.act([0.5, 0.5], episode="pump")
        print("decided", decision.id, flush=True)
        live.reward(decision.id, decision.id)
        print("rewarded", decision.id, flush=True)
    except bj.LogError as error:
        print("full", error, flush=True)
        sys.stdin.read()
"""


def test_what_was_acknowledged_outlives_a_kill_and_a_full_disk_and_counts_once():
    Path("worker.py").write_text(WORKER)
    told = {"decided": [], "rewarded": [], "full": []}
    for arguments in ([], ["with a small disk"]):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "worker.py", *arguments], **pipes) as worker:
            for line in worker.stdout:
                word, _, rest = line.strip().partition(" ")
                told[word] += [rest] if line.endswith("\n") else []
                if word == "full" or (not arguments and Path("run/checkpoints/300").exists()):
                    worker.kill()
                time.sleep(0 if worker.poll() else 0.001)
        assert worker.returncode == -signal.SIGKILL
    assert "log.sqlite" in told["full"][0] and len(set(told["decided"])) == len(told["decided"])

    with bj.Live("run", config=QUICK) as live:
        for number in map(int, told["decided"]):
            live.reward(number, number)  # Most have it already, and those that were open get it now.
        live.end("pump")
        assert live.wait() and live.status()["rewarded"] == len(told["decided"])
    arrays = saved_arrays("run")
    assert sorted(filter(None, arrays["transitions.reward"].tolist())) == sorted(map(int, told["decided"]))
    with pytest.raises(bj.ConfigError, match=r"agent.gamma was 0.9"):
        bj.Live("run", config=QUICK | {"agent.gamma": 0.5})


def test_after_a_nan_decisions_go_on_and_the_status_says_so(caplog):
    config = QUICK | {"agent.learning_rate": 1e30, "agent.layer_norm": False}
    with bj.Live("run", **SPACES, config=config, reward_timeout=0.01, default_reward=1) as live:
        for observation in np.random.default_rng(0).uniform(-1, 1, (150, 2)):
            live.act(observation, action_mask=[True, True])
        time.sleep(0.02)
        assert not live.wait() and live.act([0.3, 0.1], action_mask=[False, True])[1:3] == (1, 1.0)
        status = live.status()
    assert not status["learning"] and "NaN" in status["error"] and status["timed_out"] >= 150
    assert "Learning has stopped" in caplog.text and bj.load_policy("run").opt_steps == 0


def test_mixed_actions_and_a_memory_that_outlives_a_restart():
    actions = spaces.Dict(choice=spaces.Discrete(2), amount=spaces.Box(0, 9, (1,)))
    config = {"agent.memory": {"size": 8, "length": 2, "burn_in": 0}, "agent.hidden": [16], "agent.gamma": 0.9}
    config |= {"agent.learning_rate": 0.01, "trainer.warmup_period": 200}
    rng = np.random.default_rng(0)
    with bj.Live("run", spaces.Box(-1, 1, (1,)), actions, config=config) as live:
        for cues in rng.integers(2, size=(20, 40)):  # More episodes are open at once than replay has streams.
            firsts = [live.act([2 * cue - 1], episode=name) for name, cue in enumerate(cues)]
            for name, (cue, first) in enumerate(zip(cues, firsts, strict=True)):
                live.reward((second := live.act([0], episode=name)).id, float(second.action["choice"] == cue))
                live.reward(first.id, 0, action={"choice": 0, "amount": [4.5]})
                live.end(name)
            live.wait()
        assert second.probability is None and 0 <= second.action["amount"][0] <= 9
        for name in range(80):
            live.act([2 * (name % 2) - 1], episode=name)
    with bj.Live("run", config=config) as live:
        # It still explores. Without its memory, it would get about 40 right.
        assert sum(live.act([0], episode=name).action["choice"] == name % 2 for name in range(80)) >= 54


def test_the_log_of_version_1_opens():
    Path("run").mkdir()
    with closing(sqlite3.connect("run/log.sqlite")) as log:
        log.executescript((Path(__file__).parent.parent / "fixtures" / "live_log_1.sql").read_text())
    with bj.Live("run", config=QUICK) as live:
        live.reward(3, 1.5)
        live.end("open")
        assert live.wait() and live.status()["learned_from"] == 4
    assert sorted(filter(None, saved_arrays("run")["transitions.reward"].tolist())) == [1.0, 1.5, 2.0, 4.0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"action_space": None}, "action_space: should be a Gymnasium space"),
        ({"config": {"trainer.max_opts": 9}}, "no budget"),
        ({"config": {"agent.name": "pqn"}}, "cannot learn live"),
        ({"config": {"agent.name": "td3"}}, "needs continuous actions"),
        ({"share": 0.5}, "needs a fallback"),
        ({"default_reward": 0}, "needs reward_timeout"),
        ({"init_from": "missing"}, "no such run folder"),
    ],
)
def test_bad_arguments_are_refused_with_nothing_written(arguments, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.Live("run", **SPACES | arguments)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.optimized
def test_episodes_that_are_learned_from_in_pieces_keep_their_time_and_their_ends():
    rng = np.random.default_rng(0)
    with bj.Live("run", **SPACES, config={"agent.hidden": [8], "trainer.warmup_period": 100}) as live:
        for _ in range(5):
            ids = []
            for episode in range(10):
                ids += [live.act([step / 20, rng.random()], episode).id for step in range(20)]
                live.end(episode, [1, 0])
            for half in np.split(rng.permutation(ids), 2):
                for number in half:
                    live.reward(int(number), rng.random())
                live.wait()
    saved = saved_arrays("run")
    assert saved["horizon.has_clock"] and saved["transitions.first"].sum() > 300
    share, total, _ = saved["horizon.dynamics.lengths"]
    assert total / share == pytest.approx(20)
