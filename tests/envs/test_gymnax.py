import jax
import numpy as np
import pytest

import border_jax as bj
from tests.support.envs import drive, jax_steps, probe_spec, stored
from tests.support.runs import logged, tiny

gymnax = pytest.importorskip("gymnax")


def test_breakout_trains_on_true_successors_and_bootstraps_at_the_time_limit():
    env = bj.EnvConfig("Breakout-MinAtar", "gymnax", num_envs=4, max_episode_steps=8)
    trainer = bj.Trainer.build(bj.TrainerConfig(warmup_period=100), env, None, None, bj.ReplayBufferConfig(200))
    state, records = drive(trainer, bj.DQN(hidden=(8,), batch_size=4), 40)
    assert state.opt_steps == 61 and np.isfinite(records[-1]["loss_critic"])
    batch = stored(trainer, state)
    assert set(np.unique(batch.obs)) == {0, 1}

    # The ball, in channel 1, starts in row 3. It is lost in row 9 on the sixth step, or else flies back up.
    ball_row, next_ball_row = (obs[..., 1].max(-1).argmax(-1) for obs in (batch.obs, batch.next_obs))
    reset = ball_row[:, 1:] == 3
    endings = zip(next_ball_row[:, :-1][reset].tolist(), (batch.discount[:, :-1][reset] == 0).tolist(), strict=True)
    assert set(endings) == {(9, True), (6, False)}
    assert (batch.next_obs[:, :-1][~reset] == batch.obs[:, 1:][~reset]).all()
    assert (batch.discount[:, :-1][~reset] > 0).all()


@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MNIST" not in name])  # it downloads
def test_other_kinds_of_env_fit_the_loop(name):
    config = bj.EnvConfig(name, "gymnax")
    spec = probe_spec(config)
    _, steps = jax.eval_shape(jax_steps(config), spec.action.zeros()[None])
    assert steps.next_obs.shape[1:] == spec.observation.zeros().shape and steps.reward.shape == (1,)


def test_a_run_evaluates_and_resumes():
    config = tiny(overrides={"env.backend": "gymnax"})
    bj.train(config, {"trainer.max_opts": 20}, out="run")
    summary = bj.train(config, out="run")
    assert summary["exact"] and 8 <= summary["eval_reward"] == logged("run", "eval_reward")[2][1]


def test_an_unknown_id_gets_the_nearest():
    with pytest.raises(bj.ConfigError, match="did you mean 'Breakout-MinAtar'"):
        probe_spec(bj.EnvConfig("Breakout-Minatar", "gymnax"))
