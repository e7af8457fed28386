"""What reaches replay and the env, through the real trainer."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import UpdateInfo, td_target
from tests.support.envs import Counter, JaxCounter, Random, drive, stored

AGENT = bj.DQN(hidden=(4,), batch_size=4, max_hold=1)


def build(env, warmup_period=8, opt_interval=1, **parts):
    config = bj.TrainerConfig(warmup_period=warmup_period, opt_interval=opt_interval)
    return bj.Trainer.build(config, env, replay_buffer_config=bj.ReplayBufferConfig(capacity=150), **parts)


@pytest.mark.parametrize(
    ("env", "opt_interval"),
    [
        (bj.EnvConfig(entry_point=Counter, kwargs={"size": 20_000}), 1),
        (bj.EnvConfig(entry_point=Counter, num_envs=3), 10),
        (bj.EnvConfig(entry_point=JaxCounter, backend="jax"), 1),
        (bj.EnvConfig(entry_point=JaxCounter, backend="jax", num_envs=3), 10),
    ],
    ids=["host with a large array", "3 host envs in blocks", "jax", "3 jax envs"],
)
def test_replay_holds_true_successors_and_only_termination_ends_the_bootstrap(env, opt_interval):
    trainer = build(env.replace(info_keys=["count"]), 15 * env.num_envs, opt_interval)
    state, records = drive(trainer, AGENT, 40)
    batch = stored(trainer, state)

    assert batch.obs.dtype == np.float32
    assert batch.obs[..., 0].tolist() == [[0, 1] * 20] * env.num_envs
    assert batch.next_obs[..., 0].tolist() == [[1, 2] * 20] * env.num_envs
    assert (batch.obs[..., 3:] == batch.obs[..., :1]).all() and (
        batch.next_obs[..., 3:] == batch.next_obs[..., :1]
    ).all()

    endings, targets = batch.obs[:, 1::2, 1], np.array(td_target(batch, np.full(40, 10.0)))
    assert set(endings.ravel()) == {0, 1, 2}
    np.testing.assert_allclose(targets[:, 1::2], np.array([10.9, 1, 1])[endings.astype(int)], rtol=1e-6)
    np.testing.assert_allclose(targets[:, ::2], 10.9, rtol=1e-6)

    seen_by_env = batch.next_obs[..., 2]
    assert (seen_by_env == batch.action - 1).all()
    assert set(seen_by_env[:, :15].ravel()) == set(seen_by_env[:, 15:].ravel()) == {-1, 0, 1}
    for draws in (seen_by_env, endings):
        assert len(np.unique(draws, axis=0)) == env.num_envs, "envs draw independently"

    ended = [record for record in records if record and "episode_return" in record]
    assert {(r["episode_return"], r["episode_length"], r["episode_count"]) for r in ended} == {(2, 2, 2)}


@pytest.mark.parametrize(("entry_point", "backend"), [(Counter, "gymnasium"), (JaxCounter, "jax")])
def test_the_policy_acts_on_the_stacks_that_replay_rebuilds(entry_point, backend):
    class Echo(bj.SyncSampler):
        def act(self, learner, policy, obs, key, env_steps, warming_up):
            return (obs[:, :, 0].sum(1) + 1).astype(np.int32)

    class Doubled(bj.StepProcessor):
        def process(self, step):
            return super().process(step._replace(reward=2 * step.reward))

    env = bj.EnvConfig(entry_point=entry_point, backend=backend, num_envs=2, frame_stack=3)
    trainer = build(env, sampler=Echo(), step_processor=Doubled())
    state, records = drive(trainer, AGENT, 6)
    batch = stored(trainer, state)
    assert batch.obs[..., 0].tolist() == [[[0, 0, 0], [0, 0, 1]] * 3] * 2
    assert batch.next_obs[..., 0].tolist() == [[[0, 0, 1], [0, 1, 2]] * 3] * 2
    assert batch.action.tolist() == [[1, 2] * 3] * 2
    assert (batch.reward == 2).all() and records[-1]["episode_return"] == 2


def test_a_dict_with_an_image_and_a_shaped_action_box_keep_their_types():
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 8, 8), np.uint8),
        joints=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3, start=5)]),
        note=spaces.Text(4),
    )
    low, high = np.array([[0.0], [-1]]), np.array([[1.0], [3]])
    made = []

    def make():
        made.append(Random(observation_space, spaces.Box(low, high, dtype=np.float64)))
        return made[-1]

    trainer = build(bj.EnvConfig(entry_point=make, obs_keys=["joints", "camera"], frame_stack=2), warmup_period=3)
    state, records = drive(trainer, bj.IQL(hidden=(4,), batch_size=2, normalize_obs=True), 6)
    env = next(env for env in reversed(made) if env.actions)
    batch = stored(trainer, state)

    acted_on = env.observations[0:3] + env.observations[4:7]
    camera, vector = batch.obs["image/camera"][0, :, -1], batch.obs["vector"][0, :, -1]
    assert camera.dtype == np.uint8 and (camera == [obs["camera"] for obs in acted_on]).all()
    expected = [[*obs["joints"][0], *np.eye(3)[obs["joints"][1] - 5]] for obs in acted_on]
    assert vector.dtype == np.float32 and (vector == np.float32(expected)).all(), "replay stays raw"

    assert all(action.dtype == np.float64 and action.shape == (2, 1) for action in env.actions)
    np.testing.assert_allclose(env.actions, low + (batch.action[0, ..., None] + 1) / 2 * (high - low), atol=1e-6)
    assert np.isfinite(records[-1]["loss_value"])


def test_frozen_lake_is_one_hot_and_reward_clipping_leaves_returns_raw():
    env = bj.EnvConfig(
        "FrozenLake-v1",
        kwargs={"is_slippery": False},
        max_episode_steps=1,
        wrappers=[lambda env: gym.wrappers.TransformReward(env, lambda reward: reward - 5)],
    )
    trainer = build(env, step_proc_config=bj.StepProcessorConfig(reward_clip=2))
    state, records = drive(trainer, AGENT, 12)
    batch = stored(trainer, state)
    assert (batch.obs == np.eye(16)[0]).all()
    assert (batch.next_obs == np.eye(16)[np.array([0, 4, 1, 0])[batch.action]]).all()
    assert (batch.reward == -2).all() and (batch.discount > 0).all() and records[-1]["episode_return"] == -5


class Probe(bj.Agent):
    """Its state is the draw of each update, and it acts at random."""

    def init(self, key):
        return jax.numpy.zeros(8)

    def policy(self, state):
        return state

    def act(self, policy, obs):
        return jax.numpy.zeros(len(obs), int)

    def explore(self, policy, obs, key, env_steps):
        return jax.random.randint(key, (len(obs),), 0, 3)

    def update(self, state, batch, key, step, reduce):
        return state.at[step].set(jax.random.uniform(key)), UpdateInfo({"reward": batch.reward.mean()})


def test_devices_seeds_envs_and_updates_draw_their_own_noise_and_only_updates_see_shaped_rewards():
    agent = Probe(batch_size=2, n_updates_per_opt=2, reward_scale=3, reward_shift=-10)
    trainer = build(bj.EnvConfig(entry_point=JaxCounter, backend="jax", num_envs=4), 4, 16, devices=2)
    state, actions = trainer.init(agent, seed=[0, 1]), []
    for step in range(16):
        state, record = trainer.train_step(agent, state)
        if step % 2 == 0:
            actions.append(np.array(state.episodes.obs[..., 2]).ravel())
    assert len(np.unique(actions, axis=1).T) == 2 * 2 * 2
    assert len(np.unique(state.agent.models)) == 2 * 2 * 8
    assert (record["reward"], record["episode_return"]) == ([-7, -7], [2, 2])
