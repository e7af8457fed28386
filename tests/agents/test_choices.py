"""Masks, and actions of several dimensions."""

from dataclasses import dataclass
from itertools import product

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.agents import Choices
from border_jax.cli import main
from border_jax.spaces import ActionSpec
from tests.support.runs import saved_arrays, tiny, train_in_two_parts
from tests.support.versions import skip_if_taxi_is_older


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.randoms())
def test_draws_are_legal_and_reach_every_legal_choice_equally_often(counts, random):
    masks = [[random.random() < 0.5 or i == keep for i in range(n)] for n in counts for keep in [random.randrange(n)]]
    space, mask = ActionSpec.of(spaces.MultiDiscrete(counts)), np.tile(np.concatenate(masks), (12, 1))
    actions = space.legal_from_uniform(np.tile((np.arange(12)[:, None] + 0.5) / 12, len(counts)), mask)
    assert space.allows(mask, actions).all()
    for column, own in zip(actions.T, masks, strict=True):
        assert np.bincount(column, minlength=len(own)).tolist() == [12 // sum(own) * legal for legal in own]


@pytest.mark.parametrize("branches", [False, True])
def test_the_best_action_is_the_best_legal_one(branches):
    choices, rng = Choices.of(ActionSpec.of(spaces.MultiDiscrete([2, 3])), branches), np.random.default_rng(0)
    outputs, mask = rng.normal(size=(20, 6)).astype(np.float32), rng.random((20, 5)) < 0.5
    mask[:, [0, 3]] = True
    heads = choices.heads(jnp.asarray(outputs), mask)
    best = choices.best(heads)
    for row, legal, action, value in zip(outputs, mask, best.tolist(), choices.taken(heads, best).sum(-1), strict=True):
        pairs = [(a, b) for a, b in product(range(2), range(3)) if legal[a] and legal[2 + b]]
        values = {(a, b): row[a] + row[3 + b] if branches else row[3 * a + b] for a, b in pairs}
        assert tuple(action) == max(values, key=values.get) and value == pytest.approx(max(values.values()))


@pytest.mark.parametrize(("space", "shape"), [(spaces.MultiBinary(10), (1, 1024)), (spaces.MultiBinary(11), (11, 2))])
def test_branches_begin_above_1024_joint_actions(space, shape):
    assert Choices.of(ActionSpec.of(space)).shape == shape


class Strict(gym.Env):
    """Raises on an illegal action. The last action pays most, and nothing is legal at an episode's end."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(x=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, self.np_random.integers(2, 6)
        return self.observe(), {"legal": self.mask}

    def step(self, action):
        assert self.mask[action], "an illegal action"
        self.count += 1
        return self.observe(), float(action), self.count == self.length, False, {"legal": self.mask}

    def observe(self):
        self.mask = self.np_random.permutation([1, 1, 0, 0]) * (self.count < self.length)
        return {"x": np.float32([self.count]), "action_mask": self.mask}

    def action_masks(self):
        return self.mask


def strict_vector(num_envs):
    return gym.vector.SyncVectorEnv([Strict] * num_envs)


def strict(agent="dqn", **changes):
    env = {"id": None, "entry_point": f"{__name__}:Strict", "action_mask": "info.legal", "obs_keys": ["x"]}
    return tiny(agent, {"env": env} | {key.replace("__", "."): value for key, value in changes.items()})


def test_no_illegal_action_in_training_evaluation_collecting_or_offline(capsys):
    train_in_two_parts(strict(replay__n_step=2, agent__double_dqn=True))
    policy, obs = bj.load_policy("run"), {"x": np.zeros((4, 1))}
    for deterministic in (True, False):
        assert policy(obs, deterministic, action_mask=np.eye(4)).tolist() == [0, 1, 2, 3]
    assert np.isfinite(policy.values({"x": [0]}, action_mask=[0, 1, 1, 0])).tolist() == [False, True, True, False]
    for mask, message in ((None, "needs action_mask="), ([0] * 4, "allows no action"), ([1] * 3, r"shape \(3,\)")):
        with pytest.raises(bj.ConfigError, match=message):
            policy({"x": [0]}, action_mask=mask)
    assert main(["export", "run", "--out", "p.npz"]) == 2 and "action masks" in capsys.readouterr().err

    assert main(["collect", "run", "--episodes", "20", "--noise", "0.5", "--out", "data.npz"]) == 0
    assert bj.train(strict("bc", dataset="data.npz"), out="cloned")["eval_reward"] >= 0
    data = dict(np.load("data.npz"))
    data["action_masks"][7] = 1 - data["action_masks"][7]
    np.savez("data.npz", **data)
    with pytest.raises(bj.ConfigError, match="'actions' is illegal by its mask in row 7"):
        bj.train(strict("bc", dataset="data.npz"), out="refused")


@pytest.mark.parametrize(
    "config",
    [
        strict(
            "iqn",
            env__action_mask="obs.action_mask",
            env__obs_keys=None,
            env__frame_stack=2,
            agent__explorer="softmax",
            agent__munchausen={},
        ),
        strict(
            env={
                "id": None,
                "entry_point": f"{__name__}:strict_vector",
                "backend": "vector",
                "action_mask": "action_masks()",
                "obs_keys": ["x"],
                "num_envs": 2,
            },
            trainer__eval_episodes=5,
        ),
        strict(actors={"count": 1, "n_buffer": 10}),
    ],
    ids=["in the observation", "a method of a vector env", "actors"],
)
@pytest.mark.slow
def test_other_ways_to_give_a_mask(config):
    assert bj.train(config, out="run")["opt_steps"] == 60
    if "frame_stack" not in config["env"]:
        assert main(["collect", "run", "--episodes", "2", "--noise", "1", "--out", "data.npz"]) == 0


class JaxStrict:
    """An illegal action pays NaN, which ends a run."""

    action_space, observation_space = spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.Box(0, 9, (1,))

    def __init__(self, length=4):
        self.length = length

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def legal(self, count):
        return jnp.concatenate([jnp.arange(2) == count % 2, jnp.arange(3) != count % 3]) & (count < self.length)

    def step(self, key, count, action):
        reward = jnp.where(self.legal(count)[action + jnp.array([-1, 3])].all(), 1.0, jnp.nan)
        return count + 1, jnp.ones(1) + count, reward, count == 3, False, {}


def test_masks_of_several_dimensions_on_a_jax_env():
    env = {"id": None, "entry_point": f"{__name__}:JaxStrict", "backend": "jax", "action_mask": "legal()"}
    assert bj.train(tiny("dqn", {"env": env, "agent.branches": True}), out="run")["eval_reward"] == 4
    assert len(np.unique(saved_arrays("run")["transitions.action"], axis=0)) == 6
    with pytest.raises(bj.EnvError, match="env step 2: its action mask allows no action"):
        bj.train(tiny("dqn", {"env": env, "agent.branches": True, "env.kwargs.length": 2}), out="stuck")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mask: 0 * mask, "allows no action"),
        (lambda mask: mask[:3], r"has shape \(3,\)"),
        (lambda mask: mask - 1, "true or 1"),
    ],
)
def test_a_bad_mask_is_refused_at_the_start(change, message, tmp_path):
    class Bad(Strict):
        def action_masks(self):
            return change(self.mask)

    with pytest.raises(bj.EnvError, match=message):
        bj.train(strict(env__entry_point=Bad, env__action_mask="action_masks()"), out="run")
    assert not (tmp_path / "run").exists()


def test_parts_that_act_or_learn_in_their_own_way_have_to_declare_that_they_honour_masks():
    @dataclass(frozen=True, kw_only=True)
    class Own(bj.DQN):
        def update(self, *arguments):
            return super().update(*arguments)

    class OwnSampler(bj.SyncSampler):
        def act(self, *arguments):
            return super().act(*arguments)

    skip_if_taxi_is_older("Taxi")
    config, env = bj.TrainerConfig(max_opts=1), bj.EnvConfig("Taxi-v4", action_mask="info.action_mask")
    with pytest.raises(bj.ConfigError, match=r"agent.name: .*Own does not set honours_masks"):
        bj.Trainer.build(config, env).train(Own())
    with pytest.raises(bj.ConfigError, match="sampler: does not set honours_masks"):
        bj.Trainer.build(config, env, sampler=OwnSampler()).train(bj.DQN())


class Match:
    """One step. It pays the share of dimensions that match the observation, or if `coupled` for their parity."""

    def __init__(self, coupled):
        self.action_space = spaces.MultiBinary(2) if coupled else spaces.MultiDiscrete([5] * 6)
        self.observation_space, self.coupled = spaces.Discrete(2) if coupled else self.action_space, coupled

    def reset(self, key):
        obs = jax.random.randint(key, self.observation_space.shape, 0, 2 if self.coupled else 5)
        return obs, obs

    def step(self, key, obs, action):
        return obs, obs, action.sum() % 2 == obs if self.coupled else (action == obs).mean(), True, False, {}


@pytest.mark.parametrize("coupled", [True, False])
@pytest.mark.slow_but_first
def test_joint_values_learn_a_coupled_reward_and_branches_six_dimensions(coupled):
    config = {
        "env": {"entry_point": Match, "backend": "jax", "kwargs": {"coupled": coupled}},
        "agent": {"name": "dqn", "hidden": [64], "learning_rate": 3e-3, "final_step": 3000, "eps_final": 0.3},
        "trainer": {"max_opts": 500 if coupled else 5000, "eval_episodes": 100},
    }
    assert bj.train(config, out="run")["eval_reward"] > 0.9  # by chance, 0.5 and 0.2


def test_a_mask_that_the_run_found_by_itself_is_kept_when_it_continues():
    config = tiny("dqn", {"env": {"id": None, "entry_point": f"{__name__}:Strict"}, "trainer.max_opts": 2})
    bj.train(config, out="run")
    assert bj.train(config, {"trainer.max_opts": 4}, out="run")["opt_steps"] == 4
    assert bj.load_policy("run").env_config.action_mask == "obs.action_mask"
