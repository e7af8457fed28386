"""Transforms from outside the package, and memory beside the other links of the chain."""

from dataclasses import dataclass

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import Extra
from border_jax.cli import main
from tests.support.envs import Camera, Random
from tests.support.runs import logged, saved_arrays, tiny, train_in_two_parts


@dataclass(frozen=True)
class WithDistanceFromLargest(bj.Transform):
    """It has a state, and makes the observation longer."""

    weight: float = 1.0

    def init(self, key):
        return {"largest": jnp.full(self.agent.example_obs.shape[1:], -9.0)}

    def fit(self, state, batch, link):
        return {"largest": jnp.maximum(state["largest"], link.reduce(batch.obs.max(0), jax.lax.pmax))}

    def apply(self, state, carry, obs):
        return jnp.concatenate([obs, self.weight * (state["largest"] - obs) ** 2], axis=-1), carry


OWN = {"target": f"{__name__}:WithDistanceFromLargest", "kwargs": {"weight": 3.0}}


def test_its_state_is_saved_resumed_loaded_and_exported():
    plain = {"agent.layer_norm": False, "agent.robust_scaling": False}
    config = tiny("td3", {"agent.transforms": [OWN], "replay.per_config": {}} | plain)
    train_in_two_parts(config)
    arrays, obs = saved_arrays("run"), np.float32([[0.3, -0.2, 1], [-1, 0, -4]])
    largest = arrays["with_distance_from_largest.largest"]
    assert (largest > -9).all() and (largest <= arrays["transitions.obs"].max(0)).all()

    inputs = np.c_[obs, 3 * (largest - obs) ** 2]
    inputs = np.clip((inputs - arrays["normalizer.mean"]) / arrays["normalizer.deviation"], -10, 10)
    weights = {name.removeprefix("models.actor.params."): array for name, array in arrays.items()}
    hidden = np.maximum(inputs @ weights["torso.dense_0.kernel"] + weights["torso.dense_0.bias"], 0)
    expected = 2 * np.tanh(hidden @ weights["output.kernel"] + weights["output.bias"])
    policy = bj.load_policy("run", "last")
    np.testing.assert_allclose(policy(obs), expected, atol=1e-4)

    with pytest.raises(bj.ConfigError, match=r"agent.transforms: .*export to FILE.onnx"):
        policy.export("policy.npz")
    policy.export("policy.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
    np.testing.assert_allclose(session.run(["action"], {"observation": obs})[0], expected, atol=1e-4)

    later = bj.train(tiny("td3", {"init_from.run": "run", "init_from.checkpoint": "last"}), out="later")
    assert later["opt_steps"] == 60 and (saved_arrays("later")["with_distance_from_largest.largest"] >= largest).all()


class WithReturnSoFar(bj.Transform):
    """It has a carry. While learning, replay has computed the same sum."""

    carry_size = 1

    def declare_extras(self):
        return {"sums": Extra((2,), running=lambda before, reward: jnp.stack([before[1], before[1] + reward]))}

    def apply(self, state, carry, obs):
        return jnp.concatenate([obs, carry], axis=-1), carry

    def after_reward(self, carry, reward):
        return carry + reward[..., None]

    def update(self, state, batch, link):
        before, after = jnp.split(batch.extras["sums"], 2, axis=-1)
        obs, next_obs = self.apply(state, before, batch.obs)[0], self.apply(state, after, batch.next_obs)[0]
        return link.call_next(batch._replace(obs=obs, next_obs=next_obs), link.key)


class SecretCoin(gym.Env):
    """The first step pays 0 or 1, whatever is done. The second pays for naming which."""

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin, self.time = self.np_random.integers(2), 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        reward = self.coin if self.time == 1 else 10 * (action == self.coin)
        return np.float32([self.time]), reward, self.time == 2, False, {}


def test_its_carry_reaches_training_evaluation_and_a_loaded_policy():
    overrides = {"env": {"id": None, "entry_point": f"{__name__}:SecretCoin"}, "replay.n_step": 1}
    overrides |= {"agent.transforms": [f"{__name__}:WithReturnSoFar"], "agent.learning_rate": 0.02}
    overrides |= {"trainer.max_opts": 300, "trainer.eval_interval": 300, "trainer.eval_episodes": 16}
    assert bj.train(tiny("dqn", overrides), out="run")["eval_reward"] >= 10
    policy = bj.load_policy("run")
    memory = policy.step([0])[1]
    assert [policy.step([1], memory, reward)[0] for reward in (0, 1)] == [0, 1]


class ForgetsTheCarry(bj.Transform):
    def apply(self, state, carry, obs):
        return obs


class Unlearnable(WithReturnSoFar):
    update = bj.Transform.update


class Normalizer(bj.Transform):
    pass


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ForgetsTheCarry", "apply should return the observations and the carry"),
        ("Unlearnable", "has a carry, so it has to define update"),
        ("Normalizer", "two parts have the name 'normalizer'"),
        ("SecretCoin", "agent.transforms: should be instances of border_jax.Transform"),
    ],
)
def test_mistakes_are_refused_by_name(name, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train(tiny("dqn", {"agent.transforms": [f"{__name__}:{name}"]}), out="run")


def test_an_agent_that_keeps_its_own_memory_is_told_what_to_do():
    class Keeps(bj.DQN):
        memory_size = 2

        def remember(self, policy, obs, action, memory):
            return memory

    with pytest.raises(bj.ConfigError, match=r"agent.memory, or move it into a Transform"):
        Keeps()


class Cue(gym.Env):
    """Shows a sign once, and three steps later pays for repeating it. The `secret` always has the sign."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, image=False):
        shown = spaces.Box(0, 255, (5, 5, 1), np.uint8) if image else spaces.Box(0, 255, (1,))
        self.observation_space = spaces.Dict(age=spaces.Box(0, 3, (1,)), secret=self.action_space, shown=shown)

    def observe(self):
        shown = self.observation_space["shown"]
        shown = np.full(shown.shape, 0 if self.age else 170 + 85 * self.sign, shown.dtype)
        return {"age": np.float32([self.age]), "secret": np.float32([self.sign]), "shown": shown}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.age = self.np_random.choice([-1, 1]), 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        return self.observe(), (self.age == 3) * self.sign * action[0], self.age == 3, False, {}


BESIDE_MEMORY = {
    "actor_obs_keys": {"agent.name": "td3", "agent.actor_obs_keys": ["age", "shown"]},
    "flashsac": {"agent.name": "flashsac", "agent.n_atoms": 21, "env.obs_keys": ["age", "shown"]},
    "share_encoder": {
        **{"agent.name": "td3", "agent.share_encoder": True},
        **{"env.kwargs.image": True, "env.obs_keys": ["age", "shown"]},
    },
}


@pytest.mark.parametrize("other", BESIDE_MEMORY)
def test_memory_learns_beside(other):
    config = {
        "env": {"entry_point": f"{__name__}:Cue"},
        "agent": {"hidden": [16], "learning_rate": 5e-3, "tau": 0.05, "memory": {"size": 8, "length": 3, "burn_in": 0}},
        "trainer": {"max_opts": 800, "warmup_period": 300, "eval_episodes": 16},
    }
    assert bj.train(config, BESIDE_MEMORY[other], out="run")["best_eval_reward"] > 0.5  # Without memory it is 0.
    policy, env, memory = bj.load_policy("run"), Cue(other == "share_encoder"), None
    obs = env.reset(seed=0)[0]
    for _ in range(3):
        action, memory = policy.step({key: obs[key] for key in ("age", "shown")}, memory)
        obs, reward, *_ = env.step(action)
    assert reward > 0.3
    if other == "actor_obs_keys":  # The critics get the cell's 8 outputs, the two features, the secret and the action.
        assert saved_arrays("run")["models.critic.params.0.torso.dense_0.kernel"].shape[0] == 8 + 2 + 1 + 1


def camera():
    return Random(Camera().observation_space, spaces.Box(-1, 1, (1,)))


def test_a_shared_encoder_with_shifts_and_memory_resumes_exactly_and_exports():
    agent = {"share_encoder": True, "augment": "shift", "actor_obs_keys": ["camera"]}
    agent["memory"] = {"size": 4, "length": 2, "burn_in": 1}
    train_in_two_parts(tiny("td3", {"env": {"id": None, "entry_point": f"{__name__}:camera"}, "agent": agent}))
    assert np.isfinite(logged("run", "loss_critic")).all()
    pytest.importorskip("onnxruntime")
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
