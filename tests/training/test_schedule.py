"""The rules of collecting and learning, against a model that takes one step at a time."""

from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from border_jax import ConfigError, TrainerConfig
from border_jax.core.types import Position
from border_jax.training.stepping.schedule import COUNTER_LIMIT, OfflineSchedule, Schedule


def model(config, num_envs):
    """Every position that a run passes through."""
    path, owed = [Position(0, 0)], 0
    while path[-1].opt_steps != config.max_opts:
        vector_steps, opt_steps = path[-1]
        env_steps = vector_steps * num_envs
        if owed:
            owed -= 1
            path.append(Position(vector_steps, opt_steps + 1))
        elif config.max_env_steps is not None and env_steps >= config.max_env_steps:
            break
        else:
            new = range(env_steps + 1, env_steps + num_envs + 1)
            owed = sum(step % config.opt_interval == 0 and step >= config.warmup_period for step in new)
            path.append(Position(vector_steps + 1, opt_steps))
    return path


configs = st.builds(
    TrainerConfig,
    max_opts=st.none() | st.integers(0, 60),
    max_env_steps=st.none() | st.integers(0, 200),
    opt_interval=st.integers(1, 12),
    warmup_period=st.integers(0, 50),
).filter(lambda config: (config.max_opts, config.max_env_steps) != (None, None))


@settings(max_examples=500)
@given(configs, st.integers(1, 17), st.integers(1, 25), st.lists(st.integers(1, 100), min_size=1))
def test_chunks_follow_the_model_and_stop_at_every_event(config, num_envs, period, sizes):
    schedule, path = Schedule(config, num_envs), model(config, num_envs)
    visited, sizes = [Position()], cycle(sizes)
    while not schedule.finished(position := visited[-1]):
        visited.append(schedule.toward(position, (position.opt_steps // period + 1) * period, next(sizes)))
        assert visited[-1] > position
    assert visited[-1] == path[-1] == schedule.end
    assert set(visited) <= set(path)
    for event in range(period, path[-1].opt_steps, period):
        assert min(p for p in visited if p.opt_steps == event) == min(p for p in path if p.opt_steps == event)


@settings(max_examples=100)
@given(configs, st.integers(1, 17))
def test_a_step_by_hand_takes_all_that_is_due(config, num_envs):
    schedule = Schedule(config, num_envs)
    path = model(config.replace(max_opts=None, max_env_steps=20 * num_envs), num_envs)
    position = Position()
    for vector_steps in range(1, 21):
        position = schedule.after_one_step(position)
        assert position == max(p for p in path if p.vector_steps == vector_steps)


def test_offline_chunks_take_no_env_steps():
    schedule = OfflineSchedule(TrainerConfig(max_opts=25), 1)
    assert schedule.toward(Position(0, 0), 10, 100) == (0, 10)
    assert schedule.toward(Position(0, 10), 20, 4) == (0, 14)
    assert schedule.toward(Position(0, 20), 30, 100) == schedule.end == (0, 25)


@pytest.mark.parametrize(
    ("settings", "updates", "key"),
    [
        ({"max_opts": 2**32}, 1, "max_opts"),
        ({"max_opts": 2**31}, 2, "max_opts"),
        ({"max_opts": 2**31, "opt_interval": 2}, 1, "max_opts"),
        ({"max_env_steps": 2**32}, 1, "max_env_steps"),
    ],
)
def test_a_budget_that_would_overflow_is_refused(settings, updates, key):
    Schedule(TrainerConfig(max_env_steps=COUNTER_LIMIT), 1).check_budget(1)
    with pytest.raises(ConfigError, match=f"trainer.{key}: needs more than"):
        Schedule(TrainerConfig(**settings), 1).check_budget(updates)
