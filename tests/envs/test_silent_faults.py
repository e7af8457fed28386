"""Envs that once gave a wrong result with no word. Each now gives the right one, or is refused."""

from contextlib import closing
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.envs.autoreset_episodes import collecting_episodes
from border_jax.spaces import ObservationSpec
from border_jax.training.planning import ram
from border_jax.training.planning.machine import reasons_to_differ
from tests.envs.test_env_check import look
from tests.support.envs import Counter, Random, probe_spec
from tests.support.runs import logged, tiny


@pytest.mark.parametrize("shows", ["length", "observation", "reward"])
def test_two_envs_that_drive_one_simulator_are_refused(shows):
    class Shared(Counter):
        clock: ClassVar = [0]

        def reset(self, **options):
            self.clock[0] = self.age = 0
            return np.zeros(3), {}

        def step(self, action):
            self.clock[0], self.age = self.clock[0] + 1, self.age + 1
            seen = {name: self.clock[0] if name == shows else self.age for name in ("length", "observation", "reward")}
            return np.full(3, seen["observation"] / 99), seen["reward"], seen["length"] >= 8, False, {}

    with pytest.raises(bj.ConfigError, match="change each other's episodes"):
        look(Shared)


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward])
@pytest.mark.parametrize("where", ["env", "eval_env"])
def test_a_wrapper_with_statistics_of_its_own_is_refused(wrapper, where):
    with pytest.raises(bj.ConfigError, match=f"{wrapper.__name__}.*Drop it"):
        bj.train(tiny(overrides={f"{where}.wrappers": [lambda env: gym.Wrapper(wrapper(env))]}), out="run")


@pytest.mark.parametrize("shape", [(2, 3, 64, 64), (2, 64, 64, 3), (2, 2, 1, 9, 9)])
def test_stacked_images_are_images(shape):
    observation = ObservationSpec.of(spaces.Box(0, 255, shape, np.uint8))
    side = max(shape)
    assert observation.network_input(observation.zeros()[None]).shape == (1, side, side, np.prod(shape) // side**2)


class Undeclared(gym.vector.VectorEnv):
    """Pays 5 and then 1, and resets in the same step without saying so."""

    single_observation_space, single_action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, key):
        self.num_envs, self.key, self.metadata = num_envs, key, {}

    def reset(self, **options):
        self.age = np.zeros((self.num_envs, 1), np.float32)
        return self.age, {}

    def step(self, actions):
        last = self.age + 1
        self.age, over = last % 2, last[:, 0] == 2
        return (
            self.age,
            np.where(over, 1.0, 5.0),
            over,
            over & False,
            {self.key: last} if over.any() and self.key else {},
        )


def outcomes(config, count, action=0):
    with closing(collecting_episodes(config, probe_spec(config), 1)) as envs:
        envs.begin([0], [(0,)], [0])
        return [envs.step_or_restart(np.int32([action]))[0] for _ in range(count)]


@pytest.mark.parametrize("key", ["final_obs", "final_observation", None])
def test_a_vector_env_that_does_not_declare_its_resets_loses_no_step(key):
    config = bj.EnvConfig(entry_point=Undeclared, backend="vector", kwargs={"key": key})
    if not key:
        with pytest.raises(bj.EnvError, match="autoreset_mode"):
            outcomes(config, 6)
        return
    assert [own.summary for own in outcomes(config, 6) if own.summary] == [(1, 6, 2)] * 3


def test_a_reused_array_keeps_an_episodes_last_observation():
    config = bj.EnvConfig(
        entry_point=lambda num_envs: gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode="SameStep"),
        backend="vector",
    )
    assert [own.next_obs[0] for own in outcomes(config, 6)] == [1, 2] * 3


@pytest.mark.parametrize("form", [tuple, list, np.concatenate])
def test_a_mask_may_have_an_array_for_each_dimension(form):
    class Masks(Random):
        def masks(self):
            return form([np.int8([1, 0]), np.int8([0, 1, 1])])

    config = bj.EnvConfig(
        entry_point=lambda: Masks(spaces.Discrete(2), spaces.MultiDiscrete([2, 3])), action_mask="masks()"
    )
    assert outcomes(config, 1, [0, 1])[0].next_obs["@mask"].tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("keys", [(1j, 2j), ("a", 1), (frozenset("a"), frozenset("b"))], ids=str)
def test_keys_that_cannot_name_a_part_are_refused(keys):
    with pytest.raises(bj.ConfigError, match="should be all text"):
        ObservationSpec.of(spaces.Dict([(key, spaces.Discrete(2)) for key in keys]))


class BlowsUp:
    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, key, age, action):
        return age + 1, jnp.where(age == 4, jnp.nan, age + 1), 1.0, age[0] == 4, False, {}


def test_a_terminal_observation_that_is_not_finite_is_counted_and_not_used():
    assert (
        bj.train(tiny(overrides={"env": {"id": None, "entry_point": BlowsUp, "backend": "jax"}}), out="run")[
            "eval_reward"
        ]
        == 5
    )
    assert sum(count for _, count in logged("run", "non_finite_ends")) == 79 // 5


def test_whichever_limit_of_memory_binds_refuses_a_buffer(monkeypatch):
    Path("cgroup").write_text("0::/jobs/one\n")
    Path("jobs/one").mkdir(parents=True)
    Path("jobs/one/memory.max").write_text("max\n")
    Path("jobs/memory.max").write_text("50000000\n")
    limits = ram._cgroup_limits(Path("cgroup"), Path())
    for name, patch in (("_cgroup_limits", lambda: limits), ("resource.getrlimit", lambda kind: (2**30, -1))):
        with monkeypatch.context() as patched, pytest.raises(bj.ConfigError, match=r"needs .* of memory"):
            patched.setattr(f"{ram.__name__}.{name}", patch)
            bj.train(tiny(overrides={"replay.capacity": 3e6}), out="run")


def signed(env, sign):
    return gym.wrappers.TransformReward(env, lambda reward: reward * sign)


def test_best_is_scored_again_when_evaluation_has_changed():
    for budget, sign in ((20, 1), (60, -1)):
        wrappers = [{"target": f"{__name__}:signed", "kwargs": {"sign": sign}}]
        summary = bj.train(tiny(overrides={"trainer.max_opts": budget, "eval_env.wrappers": wrappers}), out="run")
    assert summary["eval_reward"] <= summary["best_eval_reward"] < 0


@pytest.mark.parametrize("change", [{"cpu": "another"}, {"XLA_FLAGS": "--fast"}, {"repeats": False}])
def test_another_machine_is_a_reason_not_to_say_exact(change):
    machine = {"cpu": "one", "XLA_FLAGS": "", "repeats": True}
    assert reasons_to_differ(machine, machine | change) and not reasons_to_differ(machine, machine)


def test_bfloat16_acts_on_one_observation():
    bj.train(tiny("sac", {"agent.compute_dtype": "bfloat16", "trainer.max_opts": 2}), out="run")
    assert abs(bj.load_policy("run")(np.ones(3))) <= 2
