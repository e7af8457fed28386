"""`backend: vector`, in each reset mode."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import border_jax as bj
from border_jax.envs.autoreset_episodes import collecting_episodes
from tests.support.envs import Counter, drive, probe_spec
from tests.support.runs import assert_same_bits, saved_arrays, tiny, train_in_two_parts


class Uneven(gym.Env):
    """Counts from 0 and is truncated at 2 or 3, which the observation's second entry tells."""

    observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.array([0, self.np_random.integers(2, 4)], np.float32)
        return self.obs.copy(), {}

    def step(self, action):
        self.obs[0] += 1
        return self.obs.copy(), 1.0, False, self.obs[0] == self.obs[1], {"count": self.obs[0]}


def make(num_envs, mode, wrapped=False, env=Uneven):
    envs = SyncVectorEnv([env] * num_envs, autoreset_mode=mode)
    return VectorWrapper(envs) if wrapped else envs


def vector(mode, wrapped, **settings):
    kwargs = {"mode": mode, "wrapped": wrapped} | settings.pop("kwargs", {})
    return bj.EnvConfig(entry_point=make, backend="vector", kwargs=kwargs, **settings)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_episodes_hold_only_true_steps_and_their_last_info(mode, wrapped):
    config = vector(mode, wrapped, info_keys=("count",))
    with closing(collecting_episodes(config, probe_spec(config), 3)) as envs:
        envs.begin(range(3), [(0,), (1,), (2,)], [0] * 3)
        n_ends = 0
        for _ in range(20):
            before = [episode.obs for episode in envs.episodes]
            for obs, outcome in zip(before, envs.step_or_restart(np.zeros(3, np.int32)), strict=True):
                if not outcome.extras.get("@active", True):
                    assert (mode, wrapped, outcome.next_obs[0]) == (AutoresetMode.NEXT_STEP, True, 0)
                    continue
                assert outcome.next_obs.tolist() == [obs[0] + 1, obs[1]] and not outcome.terminated
                assert outcome.summary == ((1, obs[1], obs[1], obs[1]) if obs[0] + 1 == obs[1] else None)
                n_ends += bool(outcome.summary)
    assert n_ends >= 15


@pytest.mark.parametrize("options", [{}, {"frame_stack": 2}])
def test_the_step_that_only_resets_counts_for_the_schedule_and_stays_out_of_replay(options):
    replay = bj.ReplayBufferConfig(60, per_config={} if options else None)
    env = vector(AutoresetMode.NEXT_STEP, True, num_envs=3, **options)
    trainer = bj.Trainer.build(bj.TrainerConfig(warmup_period=12), env, replay_buffer_config=replay)
    state, records = drive(trainer, bj.DQN(hidden=(8,), batch_size=8), 12)
    assert records[-1]["env_steps"] == 36
    ring, buffer = state.replay.ring, trainer._trained[1].steps.buffer
    assert all(size in (8, 9) for size in ring.size.tolist())
    for env_index, size in enumerate(ring.size.tolist()):
        stored = buffer.storage.read(ring, np.full(size, env_index), np.arange(size))
        count, after = (np.reshape(obs, (size, -1, 2))[:, -1, 0] for obs in (stored.obs, stored.next_obs))
        assert (after == count + 1).all() and (stored.first == (count == 0)).all()
    if options:
        assert np.count_nonzero(state.replay.priorities.sums[0]) == ring.size.sum()


def test_gymnasiums_own_vector_env_resumes_exactly_and_learns_what_single_envs_do():
    changes = {"env.num_envs": 3, "trainer.eval_episodes": 5}
    config = tiny(overrides=changes | {"env.backend": "vector", "env.kwargs.vectorization_mode": "sync"})
    score = train_in_two_parts(config)["eval_reward"]
    assert bj.train(tiny(overrides=changes), out="single")["eval_reward"] == score
    assert_same_bits(saved_arrays("run"), saved_arrays("single"))


@pytest.mark.slow
def test_a_native_one_resumes_whole_but_says_that_it_is_not_exact(caplog):
    config = tiny(overrides={"env.num_envs": 3, "env.backend": "vector", "seed": [0, 1]})
    assert bj.train(config, {"trainer.max_opts": 25}, out="run")["exact"]
    summary = bj.train(config, out="run")
    assert (summary["opt_steps"], summary["exact"]) == (60, False) and min(summary["eval_reward"]) >= 8
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    stored = saved_arrays("run")
    filled = stored["transitions.reward"] != 0
    moved = np.abs(stored["transitions.next_obs"] - stored["transitions.obs"])[filled]
    assert filled.sum() == stored["state.replay.size"].sum() and np.allclose(moved[:, 1], 0.195, atol=0.01)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_evaluation_scores_whole_episodes_while_other_envs_idle(mode):
    config = vector(mode, False, kwargs={"env": Counter})
    with closing(collecting_episodes(config, probe_spec(config), 2)) as envs:
        envs.begin([1], [(0,)], [0])
        envs.step([1], np.zeros(1, np.int32))
        envs.begin([0], [(1,)], [0])
        assert envs.step([0, 1], np.zeros(2, np.int32))[1].summary == (1, 2, 2)
        assert envs.step([0], np.zeros(1, np.int32))[0].summary == (1, 2, 2)


def test_ale_pys_own_reports_raw_scores_of_whole_games_and_ends_values_at_a_lost_life():
    pytest.importorskip("ale_py")
    config = bj.EnvConfig("ALE/SpaceInvaders-v5", "vector", atari={})
    spec, rng = probe_spec(config), np.random.default_rng(0)
    assert spec == probe_spec(config.replace(backend="gymnasium"))
    with closing(collecting_episodes(config, spec, 1)) as envs:
        envs.begin([0], [(0,)], [0])
        outcomes = []
        while not (outcomes and outcomes[-1].summary):
            outcomes += envs.step_or_restart(rng.integers(6, size=1, dtype=np.int32))
        assert not np.array_equal(outcomes[-1].next_obs, envs.episodes[0].obs)
    rewards = [outcome.reward for outcome in outcomes]
    assert max(rewards) >= 5 and outcomes[-1].summary == (1, sum(rewards), len(rewards))
    assert sum(outcome.terminated for outcome in outcomes) >= 3
