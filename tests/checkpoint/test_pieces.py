"""A save costs what has changed, and gives back all of replay."""

from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.checkpoint.migrations import open_checkpoint
from border_jax.checkpoint.pieces import Pieces
from border_jax.training.run_folder import experience
from tests.support.runs import assert_same_bits, flip_a_bit, piece_of, saved_steps, slow_but


class Noise:
    """Frames that do not compress, in episodes of random length."""

    observation_space, action_space = spaces.Box(0, 255, (400,), np.uint8), spaces.Discrete(2)

    def reset(self, key):
        return key, jax.random.bits(key, (400,), np.uint8)

    def step(self, key, state, action):
        return *self.reset(key), 0.0, jax.random.uniform(key) < 0.1, False, {}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(experience, "_LEAST_BYTES", 1)


@pytest.fixture
def handed_over(monkeypatch):
    """The bytes of each piece that a save copied out of replay."""
    sizes, write = [], Pieces.write

    def spy(pieces, fields):
        sizes.append(sum(field.nbytes for field in fields.values()))
        return write(pieces, fields)

    monkeypatch.setattr(Pieces, "write", spy)
    return sizes


def train(max_opts, warmup=10_000, capacity=10_000, env=None, replay=None, out="run", seed=0, **trainer):
    """An optimization step is 100 env steps, or 1% of the usual replay."""
    settings = {"opt_interval": 100, "save_interval": 1, "eval_episodes": 0, "model_dir": out} | trainer
    config = bj.TrainerConfig(max_opts=max_opts, warmup_period=warmup, **settings)
    env = bj.EnvConfig(entry_point=Noise, backend="jax", **env or {})
    trainer = bj.Trainer.build(config, env, None, None, bj.ReplayBufferConfig(capacity, **replay or {}))
    state = trainer.train(bj.DQN(hidden=(), batch_size=4), seed=seed)
    return state._replace(episodes=state.episodes._replace(env_state=jax.random.key_data(state.episodes.env_state)))


def on_disk():
    return sum(path.stat().st_size for path in Path("run/replay").iterdir())


def test_a_hundredth_that_is_new_costs_little_more_and_three_checkpoints_take_the_disk_of_one(handed_over):
    train(1)
    one, whole = on_disk(), sum(handed_over)
    assert whole > 8_000_000
    handed_over.clear()
    train(6)
    assert saved_steps() == [6, 5, 4]
    assert 0.01 < sum(handed_over) / 5 / whole < 0.02
    assert on_disk() < 1.04 * one


def test_what_was_never_filled_is_not_even_read(handed_over):
    train(1, warmup=500)
    assert 500 * 800 < sum(handed_over) < 600 * 820


@pytest.mark.parametrize("save_interval", slow_but([1, 4], 4))
def test_frames_priorities_and_seeds_come_back_after_the_ring_has_wrapped_between_saves(either_path, save_interval):
    settings = {"env": {"num_envs": 3, "frame_stack": 2}, "replay": {"per_config": {}}, "seed": [0, 1]}
    in_memory = train(9, 100, 330, save_interval=save_interval, **settings)
    assert_same_bits(train(9, 100, 330, **settings), in_memory)


def test_a_damaged_piece_costs_only_the_checkpoints_that_need_it(caplog):
    expected = jax.device_get(train(3, warmup=500))
    flip_a_bit(piece_of("run", 3))
    assert_same_bits(train(3, warmup=500), expected)
    assert "falls back to step 2" in caplog.text
    caplog.clear()
    assert_same_bits(train(3, warmup=500), expected)
    assert "damaged" not in caplog.text


def test_a_piece_that_goes_missing_under_a_live_run_is_written_again(monkeypatch):
    lost, keep_only = [], Pieces.keep_only

    def then_lose_one(pieces, names):
        keep_only(pieces, names)
        if not lost:
            lost.append(
                Path("run/replay", open_checkpoint(Path("run/checkpoints/1")).tables[0]["transitions"]["pieces"][0][2])
            )
            lost[0].unlink()

    monkeypatch.setattr(Pieces, "keep_only", then_lose_one)
    expected = jax.device_get(train(2, warmup=500))
    assert lost[0].exists()
    assert_same_bits(train(2, warmup=500), expected)


def test_where_no_checkpoint_is_whole_the_error_says_how_to_go_on_from_the_weights():
    trained = jax.device_get(train(3))
    piece_of("run", 1).unlink()
    with pytest.raises(bj.CheckpointError, match=r"no earlier .* whole.* init_from.run=\S+/run init_from.checkpoint=3"):
        train(4)
    trainer = bj.Trainer.build(bj.TrainerConfig(), Noise(), init_from=bj.InitFrom("run", 3))
    assert_same_bits(trainer.init(bj.DQN(hidden=())).agent.models.target, trained.agent.models.target)


def test_a_stream_of_random_numbers_that_is_younger_than_the_run_gets_its_key(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(experience, "Stream", [stream for stream in experience.Stream if stream.name != "ACT"])
        expected = jax.device_get(train(1, warmup=500))
    assert_same_bits(train(1, warmup=500), expected)
