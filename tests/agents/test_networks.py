"""Networks with state, NNX modules, encoders, and what an actor may see."""

from functools import partial

import flax.linen as nn
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from gymnasium import spaces

import border_jax as bj
from border_jax.agents import Batch, Network, Outputs
from border_jax.cli import main
from border_jax.learner.learner import Learner
from border_jax.nn.augment import shift
from border_jax.nn.state import one_batch_over
from border_jax.nn.users_modules import as_torso
from border_jax.numpy_policy import load
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from tests.agents.reference import KEY, flat, one_device, random_like
from tests.support.envs import Camera, Random
from tests.support.runs import saved_arrays, slow_but, tiny, train_in_two_parts


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.relu(nn.Dense(4)(nn.BatchNorm(not train, momentum=0.0)(x.reshape(len(x), -1))))


class NormedNNX(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.linear = nnx.BatchNorm(2, momentum=0.0, rngs=rngs), nnx.Linear(2, 4, rngs=rngs)
        self.dropout = nnx.Dropout(0.0, rngs=rngs)

    def __call__(self, x):
        return self.dropout(nnx.relu(self.linear(self.norm(x))))


class Bridged(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(2, momentum=0.0, rngs=rngs)

    def __call__(self, x, train):
        return self.norm(x, use_running_average=not train)


def means_of(named):
    return [
        np.ravel(x).tolist()
        for name, x in named.items()
        if "params._state" in name and name.endswith(("mean", "mean_value"))
    ]


@pytest.mark.parametrize(
    "module",
    [Normed(), NormedNNX, NormedNNX(nnx.Rngs(0)), nnx.bridge.to_linen(Bridged)],
    ids=["linen", "a class of NNX", "an NNX module", "a bridge"],
)
def test_a_gradient_step_moves_the_statistics_and_four_devices_move_them_as_one_does(module):
    network = Network(Outputs(as_torso(module), 2), optax.sgd(0.1), (np.zeros((1, 2), np.float32),))
    model, x = jax.jit(network.init)(KEY), np.arange(16, dtype=np.float32).reshape(8, 2) ** 2

    def step(x, reduce):
        return network.step(model, lambda params: ((network(params, x, key=KEY) ** 2).mean(), None), reduce)[0].params

    alone = jax.jit(partial(step, reduce=one_device))(x)
    state = [leaf for leaf in jax.tree.leaves(alone["_state"]) if leaf.dtype == np.float32]
    np.testing.assert_allclose(np.sort(flat(state)), np.sort([*x.mean(0), *x.var(0)]), rtol=1e-4)
    shared = jax.pmap(one_batch_over("d")(partial(step, reduce=partial(jax.lax.pmean, axis_name="d"))), "d")(
        x.reshape(4, 2, 2)
    )
    np.testing.assert_allclose(flat(jax.tree.map(lambda leaf: leaf[3], shared)), flat(alone), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(network(alone, x[:1]), network(alone, x)[:1], rtol=1e-5)


class Threes(gym.Env):
    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([3, 3]), {}

    def step(self, action):
        return np.float32([3, 3]), float(action), True, False, {}


@pytest.mark.slow
def test_a_running_mean_reaches_checkpoints_policies_and_other_runs():
    config = tiny(
        "dqn", {"env": {"id": None, "entry_point": f"{__name__}:Threes"}, "agent.network": f"{__name__}:NormedNNX"}
    )
    config["agent"]["normalize_obs"] = False
    train_in_two_parts(config)
    bj.train(config, {"init_from": "run", "trainer.max_opts": 0}, out="next")
    assert means_of(saved_arrays("run")) == means_of(saved_arrays("next")) == [[3, 3]]
    assert [3, 3] in [leaf.tolist() for leaf in jax.tree.leaves(bj.load_policy("run").state.params["_state"])]


@pytest.mark.parametrize("name", slow_but(["flashsac", "tqc", "rebrac"], "flashsac"))
def test_the_newer_agents_resume_exactly_with_priorities_n_step_and_a_dataset(name):
    rng = np.random.default_rng(0)
    np.savez(
        "data.npz",
        observations=rng.normal(size=(50, 3)),
        actions=rng.uniform(-2, 2, 50),
        rewards=-rng.random(50),
        terminals=np.arange(50) % 10 == 9,
    )
    changes = {"replay.n_step": 2, "replay.per_config": {}, "dataset": {"path": "data.npz", "online": True}}
    train_in_two_parts(tiny(name, changes | {"env.backend": "jax"}))


@pytest.mark.parametrize(
    "changes",
    [{"seed": [0, 1], "devices": 2, "env.num_envs": 2}, {"actors": {"count": 1, "n_buffer": 10}}],
    ids=["seeds and devices", "actors"],
)
@pytest.mark.slow
def test_flashsac_runs_in_each_layout(changes):
    bj.train(tiny("flashsac", changes | {"trainer.save_interval": 30}), out="run")
    half, whole = (saved_arrays("run", step) for step in (30, 60))
    learned = [name for name in whole if name.endswith(("output.kernel", "norm.mean", "reward_scale.variance"))]
    assert len(learned) > 10 and not any(np.array_equal(half[name], whole[name]) for name in learned)
    assert np.abs(bj.load_policy("run")(np.eye(3))).max() <= 2


def test_a_shift_is_a_crop_of_the_image_padded_with_its_edge():
    image = np.arange(100, dtype=np.float32).reshape(10, 10, 1)
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)], "edge")
    moved = shift({"image": np.stack([image] * 800), "vector": np.ones((800, 2))}, KEY)
    crops = {padded[i : i + 10, j : j + 10].tobytes() for i in range(9) for j in range(9)}
    assert {one.tobytes() for one in np.array(moved["image"])} == crops and (moved["vector"] == 1).all()


def camera_learner(agent):
    env = Camera()
    return Learner.of(agent, Spec(ObservationSpec.of(env.observation_space), ActionSpec.of(spaces.Box(-1, 1, (1,)))))


def test_a_shared_encoder_descends_the_critics_loss_alone():
    learner = camera_learner(
        bj.SAC(hidden=(4,), share_encoder=True, gamma=0, reward_scale=1, normalize_obs=False, optimizer=optax.sgd(1.0))
    )
    state, rng = random_like(jax.eval_shape(learner.init, KEY)), np.random.default_rng(0)
    obs = jax.tree.map(
        lambda zero: rng.integers(0, 3, (5, *zero.shape)).astype(zero.dtype), learner.spec.observation.zeros()
    )
    batch = Batch(obs, np.zeros((5, 1), np.float32), np.float32(rng.normal(size=5)), obs, np.zeros(5), np.ones(5))
    new, _ = jax.jit(lambda: learner.update(state, batch, KEY, jnp.uint32(0), one_device))()

    def loss(params):
        features = learner.chain.transforms[-1].apply(params, None, learner.actor.inputs(obs))[0]
        return ((learner.agent.critics(state.models.critic.params, features, batch.action) - batch.reward) ** 2).mean()

    expected = flat(jax.jit(jax.grad(loss))(state.encoder.params))
    np.testing.assert_allclose(flat(state.encoder.params) - flat(new.encoder.params), expected, atol=1e-5)
    assert np.abs(expected).max() > 1e-3 and all(leaf.ndim < 4 for leaf in jax.tree.leaves(state.models))


@pytest.mark.parametrize(
    ("agent", "copies"), [(bj.SAC, 3), (bj.IQL, 4), (bj.FlashSAC, 3), (partial(bj.TD3, share_encoder=True), 1)]
)
def test_a_users_encoder_takes_the_place_of_each_cnn(agent, copies):
    shapes = jax.tree.leaves_with_path(jax.eval_shape(camera_learner(agent(hidden=(4,), encoder=Normed())).init, KEY))
    weights = [leaf.shape for path, leaf in shapes if ".params" in jax.tree_util.keystr(path)]
    assert weights.count((49, 4)) == copies and all(len(shape) < 4 for shape in weights)


def camera():
    return Random(Camera().observation_space, spaces.Box(-1, 1, (1,)))


@pytest.mark.slow
def test_a_run_with_a_shared_encoder_and_shifts_resumes_exactly():
    agent = {"share_encoder": True, "augment": "shift", "encoder": f"{__name__}:Normed", "normalize_obs": True}
    train_in_two_parts(tiny("sac", {"env": {"id": None, "entry_point": f"{__name__}:camera"}, "agent": agent}))
    assert bj.load_policy("run")(camera().observation_space.sample()).shape == (1,)


@pytest.mark.parametrize("key", ["share_encoder", "augment", "encoder", "actor_obs_keys"])
def test_settings_that_the_observation_gives_no_meaning_are_refused(key):
    value = {"share_encoder": True, "augment": "shift", "encoder": Normed(), "actor_obs_keys": ["state"]}[key]
    with pytest.raises(bj.ConfigError, match=f"agent.{key}: (applies only to images|needs a Dict)"):
        bj.train(tiny("sac", {f"agent.{key}": value}))


def privileged():
    return Random(spaces.Dict(secret=spaces.Box(-1, 1, (5,)), state=spaces.Box(3, 4, (2,))), spaces.Box(-1, 1, (1,)))


def test_the_actor_and_so_the_policy_see_only_their_keys():
    agent = {"actor_obs_keys": ["state"], "normalize_obs": True}
    bj.train(tiny("sac", {"env": {"id": None, "entry_point": f"{__name__}:privileged"}, "agent": agent}), out="run")
    weights = saved_arrays("run")
    assert weights["models.actor.params.torso.seer.dense_0.kernel"].shape == (2, 8)
    assert weights["models.critic.params.0.torso.dense_0.kernel"].shape == (8, 8)
    assert main(["export", "run", "--out", "policy.npz"]) == 0
    obs, policy = privileged().observation_space.sample(), bj.load_policy("run")
    assert (
        policy(obs)
        == policy({"state": obs["state"]})
        == pytest.approx(load("policy.npz")({"state": obs["state"]}), abs=1e-5)
    )


def test_an_agent_works_with_no_trainer_and_a_trainer_gives_the_policy_of_a_state(capsys):
    agent, obs = bj.DQN(hidden=(8,), batch_size=8), np.ones((2, 4), np.float32)
    bound = agent.bind(gym.make("CartPole-v1"))
    state = bound.init(KEY)
    batch = Batch(obs, bound.act(bound.policy(state), obs), np.ones(2), obs, np.zeros(2), np.ones(2))
    assert jax.jit(partial(bound.update, reduce=one_device))(state, batch, KEY, 0)[1].metrics["loss_critic"] > 0

    config = bj.TrainerConfig(max_opts=60, warmup_period=20, eval_episodes=0, model_dir="run")
    trainer = bj.Trainer.build(config, "CartPole-v1", replay_buffer_config=bj.ReplayBufferConfig(100))
    policy = trainer.policy(agent, trainer.train(agent, progress=True))
    assert np.array_equal(policy.values(obs), bj.load_policy("run").values(obs)) and policy.opt_steps == 60
    assert policy(obs[0]) == policy.values(obs[0]).argmax() and "60/60 steps" in capsys.readouterr().err
