"""What can be added from outside, with public names alone: stored fields, kinds of action, and kinds of env."""

from dataclasses import dataclass
from functools import cached_property

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import ActionSpec, Agent, Extra, Outputs, UpdateInfo
from border_jax.cli import main
from tests.support.envs import Counter, JaxCounter, probe_spec
from tests.support.runs import assert_same_bits, logged, saved_arrays, tiny

LARGE = 2**30 + 1  # which float32 cannot hold


@dataclass(frozen=True, kw_only=True)
class ReadsCounts(bj.DQN):
    """`Counter`'s info says what its next observation's first entry is."""

    def declare_extras(self):
        return {"count": Extra(info="count"), "last_count": Extra((1,), "int32", info="count", at="last")}

    def update(self, state, batch, key, step, reduce):
        state, info = super().update(state, batch, key, step, reduce)
        first, last = batch.extras["count"], batch.extras["last_count"][:, 0]
        errors = jnp.abs(first - batch.obs[:, 0] - 1) + jnp.abs(last - batch.next_obs[:, 0])
        return state, info._replace(metrics={"error": errors.max(), "spread": (last - first).mean()})


@pytest.mark.parametrize("source", ["host env", "subprocess", "JAX env", "actors", "dataset"])
@pytest.mark.slow_but_first
def test_an_agent_gets_the_extras_that_it_declares_from_every_source(source):
    env = {"id": None, "entry_point": "tests.support.envs:Counter", "subprocess": source == "subprocess"}
    overrides = {"env": env, "agent.name": f"{__name__}:ReadsCounts", "replay.n_step": 2, "trainer.eval_episodes": 0}
    overrides["agent.normalize_obs"] = False
    if source == "JAX env":
        env |= {"entry_point": "tests.support.envs:JaxCounter", "backend": "jax"}
    elif source == "actors":
        overrides["actors"] = {"count": 1, "n_buffer": 10}
    elif source == "dataset":
        count = np.arange(40) % 2 + 1
        obs = count[:, None] * [1.0, 0, 0]
        columns = {"observations": obs - [1, 0, 0], "next_observations": obs, "count": count, "last_count": count}
        np.savez("data.npz", **columns, actions=0 * count, rewards=count, terminals=count == 2)
        overrides["dataset"] = "data.npz"
    for max_opts in (20, 40) if source in ("host env", "JAX env") else (40,):
        bj.train(tiny("dqn", overrides | {"trainer.max_opts": max_opts}), out="run")
    assert [error for _, error in logged("run", "error")] == [0] * 4
    assert all(0.2 < spread < 0.8 for _, spread in logged("run", "spread"))


class Stamps(bj.StepProcessor):
    def declare_extras(self, spec):
        return {"stamp": Extra(dtype="int32")}

    def process(self, step):
        stamp = LARGE + step.action
        return super().process(step._replace(reward=5 * step.reward))._replace(extras={"stamp": stamp})


def build(processor, **options):
    config = bj.TrainerConfig(max_opts=5, warmup_period=10, eval_episodes=0, model_dir="run")
    env = bj.EnvConfig(entry_point=JaxCounter, backend="jax", frame_stack=2)
    return bj.Trainer.build(config, env, step_processor=processor, **options)


def test_a_step_processor_stores_a_field_of_its_own_and_the_configs_clip_still_applies():
    build(Stamps(), step_proc_config=bj.StepProcessorConfig(reward_clip=2)).train(bj.DQN(hidden=(4,), batch_size=4))
    arrays = {name: array[:14] for name, array in saved_arrays("run").items() if name.startswith("transitions.")}
    assert np.array_equal(arrays["transitions.extras/stamp"], LARGE + arrays["transitions.action"])
    assert arrays["transitions.reward"].tolist() == [2] * 14


def test_an_extra_that_nobody_fills_is_refused():
    class Forgets(Stamps):
        process = bj.StepProcessor.process

    with pytest.raises(bj.ConfigError, match=r"step_processor: gives the extras {}, but .* {'stamp': \(\)}"):
        build(Forgets()).train(bj.DQN(hidden=(4,), batch_size=4))


class Goals(gym.Env):
    observation_space = spaces.Dict(goal=spaces.Box(0, 9, (2,)), arm=spaces.Dict(joint=spaces.Discrete(3)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"goal": np.float32([7, 8]), "arm": {"joint": 1}}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def test_an_agent_finds_and_replaces_named_parts_of_its_observations():
    class Peeks(bj.DQN):
        def update(self, state, batch, key, step, reduce):
            observation = self.spec.observation
            parts = observation.parts_of(batch.obs)
            other = observation.with_parts(batch.obs, {"goal": -parts["goal"]})
            seen = jnp.concatenate([parts["goal"][0], parts["arm/joint"][0], other[0]])
            return state, UpdateInfo({f"{index:02}": value for index, value in enumerate(seen)})

    trainer, agent = (
        bj.Trainer.build(bj.TrainerConfig(warmup_period=1), bj.EnvConfig(entry_point=Goals, frame_stack=2)),
        Peeks(normalize_obs=False),
    )
    _, record = trainer.train_step(agent, trainer.init(agent))
    assert [record[f"{index:02}"] for index in range(20)] == [7, 8] * 2 + [0, 1, 0] * 2 + [0, 1, 0, -7, -8] * 2


class Switches(spaces.MultiBinary):
    """A space of its own, so that other tests still find MultiBinary refused."""


@dataclass(frozen=True)
class SwitchActions(ActionSpec):
    kind, space = "switches", Switches

    @classmethod
    def from_space(cls, space):
        return cls(int(space.n))

    def zeros(self):
        return np.zeros(self.size, np.int32)

    def from_uniform(self, draws):
        return (draws < 0.5).astype(np.int32)

    def to_env(self, action, xp=np):
        return action.astype(np.int8)

    def from_env(self, actions):
        return actions

    def nearest(self, actions):
        return np.clip(np.round(actions), 0, 1)


class Copy(gym.Env):
    """Pays for each switch that is set as the observation shows."""

    observation_space, action_space = spaces.MultiBinary(3), Switches(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(2, size=3)
        return self.wanted, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.wanted, (action == self.wanted).sum(), True, False, {}


@dataclass(frozen=True, kw_only=True)
class ImitatesItsBest(Agent):
    actions = "switches"

    @cached_property
    def actor(self):
        return self.make_network(Outputs(self.make_torso(), self.spec.action.size))

    def init(self, key):
        return self.actor.init(key)

    def policy(self, state):
        return state.params

    def act(self, policy, obs):
        return (self.actor(policy, obs) > 0).astype(jnp.int32)

    def update(self, state, batch, key, step, reduce):
        def loss_fn(params):
            losses = optax.sigmoid_binary_cross_entropy(self.actor(params, batch.obs), batch.action).sum(-1)
            return ((batch.reward == 3) * losses).mean(), None

        state, loss, _ = self.actor.step(state, loss_fn, reduce)
        return state, UpdateInfo({"loss": loss})


def test_a_new_kind_of_action_trains_evaluates_collects_and_trains_offline():
    config = {
        "env": {"entry_point": f"{__name__}:Copy"},
        "agent": {"name": f"{__name__}:ImitatesItsBest", "hidden": [], "learning_rate": 0.1, "reward_scale": 1},
        "replay": {"n_step": 1},
        "trainer": {"max_opts": 100, "warmup_period": 300},
    }
    assert bj.train(config, out="run")["eval_reward"] == 3
    assert bj.load_policy("run")([1, 0, 1]).tolist() == [1, 0, 1]
    assert main(["collect", "run", "--episodes", "100", "--noise", "0.5", "--out", "data.npz"]) == 0
    assert bj.train(config, {"dataset": "data.npz"}, out="offline")["eval_reward"] == 3
    with pytest.raises(bj.ConfigError, match="dqn needs discrete actions, but the action space is switches"):
        bj.train(config, {"agent.name": "dqn"}, out="other")


class BatchedCounters(bj.HostEnvs):
    """`Counter`, as a simulator that holds all its envs in one array."""

    observation_space, action_space = Counter().observation_space, Counter.action_space

    def __init__(self, config, size):
        self.obs = np.zeros((size, 3))

    def reset(self, lanes, seeds):
        self.obs[lanes] = [[0, np.random.default_rng(seed).integers(3), 0] for seed in seeds]
        return self.obs[lanes]

    def step(self, lanes, actions):
        self.obs[lanes, 0] += 1
        self.obs[lanes, 2] = actions
        obs = self.obs[lanes]
        ended = obs[:, 0] == 2
        return zip(obs, np.ones(len(obs)), ended & (obs[:, 1] > 0), ended, [{}] * len(obs), strict=True)


class BatchedJaxCounters(bj.JaxEnvs):
    """`JaxCounter`, with an array in its state that all lanes share."""

    observation_space, action_space = JaxCounter.observation_space, JaxCounter.action_space

    def __init__(self, config):
        pass

    def reset(self, keys):
        obs, _ = jax.vmap(JaxCounter().reset)(keys)
        return (obs, jnp.ones(7)), obs

    def step(self, keys, state, actions):
        obs, *result = jax.vmap(JaxCounter().step)(keys, state[0], actions)
        return (obs, state[1]), *result

    def select(self, chosen, state, other):
        return super().select(chosen, state[0], other[0]), state[1]


@pytest.mark.parametrize(
    ("kind", "twin", "backend"),
    [("BatchedCounters", "Counter", "gymnasium"), ("BatchedJaxCounters", "JaxCounter", "jax")],
)
@pytest.mark.slow_but_first
def test_a_new_kind_of_env_trains_evaluates_resumes_and_collects_as_its_plain_twin_does(kind, twin, backend):
    config = tiny("dqn", {"env": {"id": None, "entry_point": f"tests.support.envs:{twin}", "num_envs": 3}})
    bj.train(config, {"env.backend": backend}, out="twin")
    for max_opts in (26, 60):
        summary = bj.train(config, {"env.backend": f"{__name__}:{kind}", "trainer.max_opts": max_opts}, out="run")
    assert (summary["exact"], summary["eval_reward"]) == (True, 2)
    assert_same_bits(*({k: v for k, v in saved_arrays(run).items() if "envs" not in k} for run in ("run", "twin")))
    assert main(["collect", "run", "--episodes", "2", "--out", "data.npz"]) == 0
    assert np.load("data.npz")["observations"][:, 0].tolist() == [0, 1] * 2


def test_agents_of_different_spaces_differ_and_replace_keeps_the_spaces():
    one, other = (bj.DQN().bind(probe_spec(bj.EnvConfig(name))) for name in ("CartPole-v1", "Acrobot-v1"))
    assert one != other and one != bj.DQN() and one.replace() == one and len({one, other, one.replace()}) == 2
    assert other.replace(gamma=0.5).spec.action.size == 3
