"""Agents with memory."""

from functools import cache

import flax.linen as nn
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.agents import NSteps
from border_jax.agents.base import MemoryConfig
from border_jax.cli import main
from border_jax.core.keys import Stream
from border_jax.core.types import Transition
from border_jax.learner.learner import Learner
from border_jax.policies.players import trained
from border_jax.replay.buffer import ReplayBuffer
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from border_jax.spaces.extra import COUNTING
from border_jax.transforms.sequences import BurnInSequences
from tests.agents.reference import KEY, random_like
from tests.support.envs import probe_spec
from tests.support.runs import slow_but, tiny, train_in_two_parts

SLOTS, LENGTH, BURN_IN, N_STEP, GAMMA = 12, 3, 2, 2, 0.5
SMALL = {"size": 4, "length": 4, "burn_in": 1}


@cache
def ring(overlap):
    spec = Spec(ObservationSpec.of(spaces.Box(0, 99, (1,))), ActionSpec.of(spaces.Discrete(2)), COUNTING)
    view = BurnInSequences(MemoryConfig(length=LENGTH, burn_in=BURN_IN, overlap=overlap), NSteps(GAMMA, N_STEP))
    buffer = ReplayBuffer(bj.ReplayBufferConfig(), spec, 1, SLOTS, view)
    read = jax.jit(lambda state: buffer.read(state.ring, np.zeros(SLOTS, int), np.arange(SLOTS), np.ones(SLOTS)))
    return jax.jit(buffer.init), jax.jit(buffer.push), read


@given(st.lists(st.tuples(st.integers(1, 14), st.booleans()), min_size=1, max_size=5), st.booleans())
def test_a_sequence_is_the_stretch_of_its_episode_that_a_plain_ring_holds(episodes, overlap):
    init, push, read = ring(overlap)
    state, steps = init(), []  # each is (its number, that of its episode's first, terminal)
    for length, ends in episodes:
        steps += [(len(steps) + at, len(steps), ends and at == length - 1) for at in range(length)]
    for number, first, ends in steps:
        one = np.float32([number])
        state = push(
            state, Transition(one[None], np.zeros(1, np.int32), one, one[None] + 0.5, np.array([ends]), one == first)
        )
    batch, kept = jax.device_get(read(state)), steps[-SLOTS:]
    for number, first, _ in kept:
        start = first + max(number - first - BURN_IN, 0) // LENGTH * LENGTH
        if overlap and number - first >= LENGTH:
            start = number - BURN_IN - LENGTH // 2
        start = max(start, kept[0][0])
        stretch = [own for own in kept if own[1] == first and start <= own[0] < start + BURN_IN + LENGTH]
        got = jax.tree.map(lambda x, number=number: x[number % SLOTS], batch)
        assert number in [own[0] for own in stretch] and got.extras["@n_steps"][0] == len(stretch)
        assert got.extras["@n_burnt"][0] == (0 if start == first else min(BURN_IN, len(stretch) - 1))
        for at in range(BURN_IN + LENGTH):
            ahead = stretch[at % len(stretch) :][:N_STEP]
            assert (got.obs[at, 0], got.next_obs[at, 0]) == (ahead[0][0], ahead[-1][0] + 0.5)
            assert got.reward[at] == sum(GAMMA**k * own[0] for k, own in enumerate(ahead))
            assert got.discount[at] == GAMMA ** len(ahead) * (not ahead[-1][2])


class Recall(gym.Env):
    """Shows a sign once, and five steps later pays for repeating it."""

    observation_space = spaces.Box(-1, 5, (2,))

    def __init__(self, discrete=True):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.age = self.np_random.integers(2), 0
        return np.float32([2 * self.sign - 1, 0]), {}

    def step(self, action):
        self.age += 1
        return (
            np.float32([0, self.age % 6]),
            (self.age == 6) * (1 - abs(float(action) - self.sign)),
            self.age == 6,
            False,
            {},
        )


def recall(name, memory):
    return {
        "env": {"entry_point": f"{__name__}:Recall", "kwargs": {"discrete": name in ("dqn", "iqn", "bc")}},
        "agent": {
            "name": name,
            "hidden": [16],
            "learning_rate": 5e-3,
            "memory": memory,
            **({} if name == "bc" else {"tau": 0.05}),
        },
        "trainer": {"max_opts": 800, "warmup_period": 600, "eval_episodes": 40, "eval_interval": 400},
    }


@pytest.mark.parametrize("name", slow_but(["dqn", "iqn", "sac", "td3"], "dqn"))
def test_it_learns_what_needs_memory(name):
    assert bj.train(recall(name, {"size": 16, "length": 6, "burn_in": 0}), out="run")["best_eval_reward"] > 0.9
    with pytest.raises(bj.ConfigError, match=r"policy\.step"):
        bj.load_policy("run")(np.zeros(2))


@pytest.mark.slow
def test_without_it_the_same_agent_guesses():
    assert bj.train(recall("dqn", None), out="run")["verdict"] == "no_better_than_random"


def test_a_clone_of_a_table_remembers_each_episode_in_predict():
    pd = pytest.importorskip("pandas")
    signs = np.random.default_rng(0).choice(["up", "down"], 60)
    rows = [(day, shop, sign if day == 0 else "", sign, 0) for day in range(3) for shop, sign in enumerate(signs)]
    (log := pd.DataFrame(rows, columns=["day", "shop", "sign", "order", "profit"])).to_csv("log.csv", index=False)
    columns = {"observations": "sign", "actions": "order", "rewards": "profit", "episode": "shop", "time": "day"}
    agent = {"name": "bc", "hidden": [8], "learning_rate": 0.02, "memory": SMALL}
    bj.train(
        {"dataset": {"path": "log.csv", "columns": columns}, "agent": agent, "trainer": {"max_opts": 150}}, out="run"
    )
    assert main(["predict", "run", "log.csv", "--out", "out.csv"]) == 0
    assert pd.read_csv("out.csv").action.tolist() == log.order.tolist()
    log[::-1].to_csv("backwards.csv", index=False)
    assert (
        main(["predict", "run", "backwards.csv", "--out", "out.csv"])
        == main(["eval", "run", "--dataset", "log.csv"])
        == 2
    )


LAYOUTS = {
    "host envs": {"env.num_envs": 2, "replay.per_config": {}, "agent.memory.sees_reward": True},
    "jax, seeds and devices": {
        "env.backend": "jax",
        "seed": [0, 1],
        "devices": 2,
        "env.num_envs": 2,
        "agent.memory.cell": "lstm",
    },
    "images": {"env": {"id": None, "entry_point": "tests.support.envs:Camera"}, "agent.augment": "shift"},
    "masks": {"env": {"id": "Taxi-v4", "action_mask": "info.action_mask", "max_episode_steps": 9}},
}


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "host envs"))
def test_a_run_that_stops_in_mid_episode_ends_with_the_same_bits(layout):
    train_in_two_parts(tiny(overrides={"agent.memory": SMALL} | LAYOUTS[layout]))


@pytest.mark.slow
def test_actors_keep_their_own_memory():
    summary = bj.train(tiny(overrides={"agent.memory": SMALL, "actors": {"count": 1, "n_buffer": 10}}), out="run")
    assert summary["opt_steps"] == 60 and summary["eval_reward"] > 5


def simple_cell(features):
    return nn.SimpleCell(features)


@pytest.mark.parametrize(
    "memory", [{"sees_reward": True}, {"cell": "lstm"}, {"cell": f"{__name__}:simple_cell"}], ids=str
)
def test_stepping_onnx_and_the_evaluator_agree_over_a_whole_episode(memory):
    runtime, env = pytest.importorskip("onnxruntime"), bj.EnvConfig("Pendulum-v1", max_episode_steps=12)
    learner = Learner.of(bj.TD3(hidden=(4,), normalize_obs=False, memory=SMALL | memory), probe_spec(env))
    state = random_like(jax.eval_shape(lambda: learner.policy(learner.init(KEY))))
    state = state._replace(recurrent=state.recurrent._replace(largest_reward=np.float32(9)))
    policy = bj.Policy(learner, state, lambda: env, 0)
    policy.export("policy.onnx")
    session, steps = runtime.InferenceSession("policy.onnx"), []
    bj.Evaluator(env, 1).play(trained(learner.actor, state), learner.spec, [0], Stream.TEST, steps.append)
    ours, theirs, reward = None, np.zeros((1, learner.actor.memory_size), np.float32), 0.0
    for step in steps:
        action, ours = policy.step(step.raw, ours, reward)
        feed = {"observation": step.raw[None], "memory": theirs} | (
            {"reward": np.float32([reward])} if "sees_reward" in memory else {}
        )
        exported, theirs = session.run(["action", "next_memory"], feed)
        np.testing.assert_allclose([action, exported[0]], [step.action] * 2, atol=1e-4)
        reward = step.outcome.reward
    assert not np.allclose(policy.step(steps[-1].raw)[0], steps[-1].action, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("pqn", {"env.id": "CartPole-v1"}, "does not combine with pqn"),
        ("sac", {"step_processor.reward_clip": 1, "agent.memory.sees_reward": True}, "clipped rewards"),
    ],
)
def test_what_cannot_have_it_says_so(name, more, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train(tiny(name, {"agent.memory": {}} | more), out="run")
