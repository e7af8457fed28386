"""An env on the host acts for a block of steps with the same weights, and learns as if there were no blocks."""

import numpy as np
import pytest

import border_jax as bj
from tests.support.faulty import TRAPPED
from tests.support.plants import commands
from tests.support.runs import assert_same_bits, saved_arrays, saved_steps, slow_but, tiny, train_in_two_parts
from tests.support.sources import advance, spy_on, started

BLOCKS = {"trainer.steps_per_block": 7, "trainer.eval_episodes": 0}
LAYOUTS = {
    "one env": {},
    "several updates for a step": {"env.num_envs": 3, "seed": [0, 1]},
    "several steps for an update": {"trainer.opt_interval": 3, "agent.memory": {"size": 4, "length": 2}},
    "two devices": {"devices": 2, "env.num_envs": 2},
}


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "one env", "several updates for a step"))
def test_a_stop_inside_a_block_changes_no_bit(layout, either_path):
    train_in_two_parts(tiny("dqn", BLOCKS | LAYOUTS[layout] | {"agent.final_step": 30}), stop=26)


def test_where_actions_do_not_depend_on_the_weights_it_learns_what_single_steps_do():
    config = tiny("dqn", {"agent.eps_final": 1, "trainer.eval_episodes": 0})
    plain, in_blocks = bj.train(config, out="plain"), bj.train(config, BLOCKS, out="blocks")
    assert (in_blocks["env_steps"], in_blocks["opt_steps"]) == (plain["env_steps"], plain["opt_steps"]) == (79, 60)
    ours = saved_arrays("blocks")
    for name, array in saved_arrays("plain").items():
        np.testing.assert_allclose(ours[name], array, rtol=1e-4, atol=1e-6, err_msg=name)

    bj.train(config, {"trainer.max_opts": 58}, out="earlier")  # The last block began after 77 env steps.
    weights = "output.kernel"
    acting, earlier = ours[f"state.envs.params.{weights}"], saved_arrays("earlier")[f"models.critic.params.{weights}"]
    np.testing.assert_allclose(acting, earlier, atol=1e-6)
    assert np.abs(acting - ours[f"models.critic.params.{weights}"]).max() > 1e-4


def test_by_default_one_call_learns_for_sixteen_steps():
    with started({"agent.gamma": "auto"}) as source:
        advance(source, 13)  # This is env step 32.
        (_, cycles), (_, acts) = spy_on(source, "program"), spy_on(source, "act_program")
        advance(source, 13 + 64)
    assert (len(cycles), len(acts)) == (4, 64)


@pytest.mark.parametrize(("trap", "error"), [("error training 45", bj.EnvError), ("SIGTERM training 45", SystemExit)])
def test_an_error_or_a_signal_inside_a_block_loses_nothing(trap, error, monkeypatch):
    config = tiny("dqn", BLOCKS | TRAPPED | {"agent.final_step": 30, "trainer.save_interval": None})
    bj.train(config, out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setenv("TRAP", trap)
        bj.train(config, out="run")
    assert 24 <= saved_steps()[0] <= 30  # Env step 45 is the third of its block, and step 24 fell due after the first.
    assert bj.train(config, out="run")["exact"]
    assert_same_bits(saved_arrays("run"), saved_arrays("unbroken"))


def test_a_total_that_falls_inside_a_block_is_never_passed():
    env = {"id": None, "entry_point": "tests.support.plants:Plant", "kwargs": {"length": 10}}
    config = tiny("dqn", BLOCKS | {"env": env, "trainer.max_opts": None})
    for total in (150, 153):
        summary = bj.train(config, {"trainer.max_total_env_steps": total}, out="run")
        assert 0.8 * total < len(commands()) == summary["total_env_steps"] <= total
