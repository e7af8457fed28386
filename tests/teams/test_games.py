"""Self-play, on PettingZoo's tic-tac-toe."""

import json
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.learner.pool import POOL_SIZE, Pool
from border_jax.nn.board import squares
from tests.support.runs import assert_same_bits, tiny, train_in_two_parts

pytest.importorskip("pettingzoo")
GAME = {"env": {"id": "classic/tictactoe-v3", "backend": "pettingzoo"}}
RULE = "tests.support.team_envs:first_free_cell"


def returns(capsys, *arguments):
    capsys.readouterr()
    assert main(["eval", *arguments, "--json"]) == 0
    return np.array(json.loads(capsys.readouterr().out)["returns"])


@pytest.mark.optimized
def test_self_play_learns_both_seats_and_plays_rules_runs_and_people(capsys, monkeypatch):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "play_tictactoe.py"))
    typed = iter(["nonsense", "0", *"123456789" * 5])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    example["main"](steps=12_000)
    assert "Type the number of a free cell" in capsys.readouterr().out
    run = "runs/tictactoe"
    assert json.loads(Path(run, "summary.json").read_bytes())["verdict"] == "learned"

    against_random = returns(capsys, run, "--episodes", "200")
    assert against_random[::2].mean() > 0.6 and against_random[1::2].mean() > 0.35  # Random has 0.3 and -0.3.
    against_itself = returns(capsys, run, "--episodes", "4", f"env.opponent={run}")
    assert against_itself.sum() == 0 and np.array_equal(against_itself[:2], against_itself[2:])
    assert len(set(returns(capsys, run, "--episodes", "6", f"env.opponent={RULE}")[::2])) == 1
    assert main(["report", run, "--against", RULE, "--out", "page.html"]) == 0


def test_a_game_resumes_exactly_with_its_pool():
    train_in_two_parts(tiny("dqn", GAME))


@pytest.mark.parametrize("reach", [1, 3])
def test_each_cell_sees_the_square_around_it(reach):
    board, side = np.random.default_rng(0).random((2, 5, 6, 2), np.float32), 2 * reach + 1
    padded = np.pad(board, [(0, 0), (reach, reach), (reach, reach), (0, 0)], constant_values=1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))
    np.testing.assert_array_equal(squares(board, reach), np.moveaxis(windows, 3, -1).reshape(2, 5, 6, -1))


def test_a_board_gets_its_encoder_which_is_exported_and_inherited():
    pytest.importorskip("onnxruntime")
    config = tiny(
        "dqn", GAME | {"env.id": "classic/connect_four-v3", "trainer.eval_episodes": 0, "agent.gamma": "auto"}
    )
    bj.train(config, {"trainer.max_opts": 5}, out="run")
    policy = bj.load_policy("run")
    agent = policy.learner.given
    assert agent.encoder.target.endswith(":Board") and agent.encoder.kwargs == {"by_column": True}
    assert agent.gamma == 0.9
    policy.export("policy.onnx")  # It refuses a file that acts otherwise.
    bj.train(config, {"trainer.max_opts": 0, "init_from": "run"}, out="later")
    assert_same_bits(bj.load_policy("later").state.params, policy.state.params)


@pytest.mark.slow
def test_it_trains_against_another_run_which_a_stored_config_may_name():
    bj.train(tiny("dqn", GAME), out="rival")
    train_in_two_parts(tiny("dqn", GAME | {"env.learners": ["player_2"], "env.opponent": "rival"}))
    assert main(["eval", "run", "--episodes", "2"]) == 0


def test_the_pool_has_recent_policies_and_old_ones():
    def add(pool, step):
        return pool.including(step.astype(np.float32), step), None

    pool, _ = jax.lax.scan(add, Pool.of(np.float32(-1)), np.arange(255_000, dtype=np.uint32))
    assert list(255_000 - 1 - pool.policies) == [1_000 * (2**slot - 1) for slot in range(POOL_SIZE)]
