import numpy as np
import pytest

import border_jax as bj
from border_jax.core.keys import Stream, episode_seed
from border_jax.envs.single import make_single_env
from tests.support.envs import drive, probe_spec, stored

pytest.importorskip("ale_py")
pytest.importorskip("cv2")
GAME = bj.EnvConfig("ALE/SpaceInvaders-v5", atari={"screen_size": 36, "frame_skip": 8}, frame_stack=2)


def test_training_clips_rewards_and_ends_at_lost_lives_but_reports_the_whole_games_raw_return():
    config = bj.TrainerConfig(warmup_period=450)
    own = bj.StepProcessor()  # which must not take the clipping away
    trainer = bj.Trainer.build(config, GAME, replay_buffer_config=bj.ReplayBufferConfig(500), step_processor=own)
    state, records = drive(trainer, bj.DQN(hidden=(4,), batch_size=2), 450)
    batch = stored(trainer, state)
    assert batch.obs.dtype == np.uint8 and batch.obs.shape == (1, 450, 2, 36, 36)

    # The same games again, on the bare env.
    env = make_single_env(GAME)
    identity = (0, Stream.ENV, 0)
    env.reset(seed=episode_seed(identity, 0))
    ale, lives, rewards, lost, returns = env.unwrapped.ale, 3, [], [], [0]
    for time, action in enumerate(batch.action[0]):
        obs, reward, over, _, _ = env.step(action)
        assert (obs == batch.next_obs[0, time]).all()
        rewards.append(reward)
        lost.append(ale.lives() < lives or over)
        lives = ale.lives()
        returns[-1] += reward
        if over:
            env.reset(seed=episode_seed(identity, len(returns)))
            lives, returns = 3, [*returns, 0]
    assert max(rewards) > 1 and batch.reward[0].tolist() == np.sign(rewards).tolist()
    assert sum(lost) >= 3 and (batch.discount[0] == 0).tolist() == lost
    assert records[-1]["episode_return"] == pytest.approx(np.mean(returns[:-1]))


def test_the_standard_preprocessing_skips_four_frames_once():
    config = bj.EnvConfig("ALE/Pong-v5", atari={}, frame_stack=4)
    env = make_single_env(config)
    assert env.reset(seed=0)[0].shape == (4, 84, 84)
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(0)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - before == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPole-v1"}, "atari: applies only to the games of ale-py"),
        ({"id": "ALE/Pong-v5", "kwargs": {"frameskip": 4}}, "atari: .*frame-skipping"),
    ],
)
def test_what_cannot_be_preprocessed_is_refused(settings, message):
    with pytest.raises(bj.ConfigError, match=message):
        probe_spec(bj.EnvConfig(**settings, atari={}))
