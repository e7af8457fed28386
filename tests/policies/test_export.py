import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import border_jax as bj
from border_jax import numpy_policy
from border_jax.cli import main
from border_jax.learner.learner import Learner
from border_jax.nn.normalizer import Normalizer
from border_jax.policies.export.numpy_file import export_policy
from border_jax.spaces import ActionSpec, ObservationSpec, Spec
from tests.agents.reference import KEY, random_like

VECTOR = spaces.Box(-3, 3, (3,))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-3, 3, (2, 2), np.float64), spaces.MultiBinary(2)]),
    gear=spaces.Discrete(3, start=-1),
    cell=spaces.MultiDiscrete([2, 3], start=[1, 0]),
    unused=VECTOR,
)
KEYS = ("gear", "arm", "cell")
CHOICES = spaces.Discrete(300, start=-2)  # many, so that a small error changes the best one
TORQUES = spaces.Box(np.float32([[0], [-1]]), np.float32([[1], [3]]))
HIDDEN = {"hidden": (12, 10)}
# agent, observation space, obs_keys, frame_stack, action space
CASES = {
    "dqn": (bj.DQN(**HIDDEN, activation="tanh"), VECTOR, None, 1, CHOICES),
    "dueling": (bj.DQN(**HIDDEN, dueling=True, layer_norm=True, dropout=0.5), NESTED, KEYS, 3, CHOICES),
    "linear": (bj.DQN(hidden=()), spaces.Discrete(9), None, 2, CHOICES),
    "iqn": (bj.IQN(**HIDDEN, dueling=True, layer_norm=True, n_cosines=4), VECTOR, None, 1, CHOICES),
    "shallow_iqn": (bj.IQN(hidden=(12,), n_act_quantiles=5, normalize_obs=True), NESTED, KEYS, 1, CHOICES),
    "sac": (bj.SAC(**HIDDEN, normalize_obs=True, layer_norm=True), NESTED, KEYS, 2, TORQUES),
    "td3": (bj.TD3(**HIDDEN, activation="elu"), VECTOR, None, 3, spaces.Box(-2, 2, (1,), np.float64)),
    "awac": (bj.AWAC(**HIDDEN, activation="gelu"), spaces.Box(-3, 3, ()), None, 1, spaces.Box(0, 1, ())),
    "iql": (bj.IQL(**HIDDEN, activation="silu"), NESTED, None, 1, TORQUES),
    "bc": (bj.BC(**HIDDEN, activation="tanh", layer_norm=True), VECTOR, None, 1, TORQUES),
    "whole_numbers": (bj.BC(**HIDDEN), VECTOR, None, 1, spaces.Box(0, 9, (2,), np.int32)),
    "discrete_bc": (bj.BC(**HIDDEN, activation="tanh"), VECTOR, None, 1, CHOICES),
}
ALONE = """
import pickle, sys
for name in ("jax", "jaxlib", "flax", "gymnasium", "border_jax"):
    sys.modules[name] = None
import numpy_policy
batches = pickle.load(sys.stdin.buffer)
pickle.dump({name: numpy_policy.load(name + ".npz")(batch) for name, batch in batches.items()}, sys.stdout.buffer)
"""


def make_policy(agent, observations=VECTOR, obs_keys=None, stack=1, actions=CHOICES):
    learner = Learner.of(agent, Spec(ObservationSpec.of(observations, obs_keys, stack), ActionSpec.of(actions)))
    state = random_like(jax.eval_shape(lambda: learner.policy(learner.init(KEY))))
    # Large biases would make one action the best everywhere.
    state = jax.tree.map_with_path(lambda path, x: x / 20 if "bias" in jax.tree_util.keystr(path) else x, state)
    if "normalizer" in state:
        state = state._replace(normalizer=state.normalizer._replace(deviation=np.abs(state.normalizer.deviation)))
    return bj.Policy(learner, state, None, 0)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder of files, and for each case its space of batches, a batch, and the JAX policy's actions."""
    folder, cases = tmp_path_factory.mktemp("exported"), {}
    for name, (agent, observations, obs_keys, stack, actions) in CASES.items():
        policy = make_policy(agent, observations, obs_keys, stack, actions)
        export_policy(policy, folder / f"{name}.npz")
        space = batch_space(batch_space(observations, stack) if stack > 1 else observations, 500)
        space.seed(0)
        batch = space.sample()
        cases[name] = space, batch, policy(batch)
    return folder, cases


def assert_same_actions(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_an_exported_policy_acts_as_the_jax_one(exported, name):
    folder, cases = exported
    space, batch, expected = cases[name]
    policy = numpy_policy.load(folder / f"{name}.npz")
    assert len(np.unique(expected)) > 1
    assert_same_actions(policy(batch), expected)
    action = policy(next(iterate(space, batch)))
    assert_same_actions(action, expected[0])
    assert CASES[name][-1].contains(action)


def test_the_file_runs_copied_alone_where_jax_cannot_be_imported(exported):
    folder, cases = exported
    shutil.copy(numpy_policy.__file__, folder)
    batches = pickle.dumps({name: batch for name, (_, batch, _) in cases.items()})
    done = subprocess.run([sys.executable, "-E", "-c", ALONE], input=batches, capture_output=True, cwd=folder)
    assert done.returncode == 0, done.stderr.decode()
    for name, (_, _, expected) in cases.items():
        assert_same_actions(pickle.loads(done.stdout)[name], expected)


def test_a_normaliser_with_mean_10_and_deviation_2_shows_the_network_2_for_14():
    policy = make_policy(bj.BC(hidden=(), normalize_obs=True), spaces.Box(0, 99, (1,)), actions=spaces.Box(-1, 1, (1,)))
    identity = {"output": {"kernel": np.float32([[1]]), "bias": np.float32([0])}}
    state = policy.state._replace(params=identity, normalizer=Normalizer(*np.float32([[10], [4], [1], [2]])))
    policy = bj.Policy(policy.learner, state, None, 0)
    export_policy(policy, Path("policy.npz"))
    for act in (policy, numpy_policy.load("policy.npz")):
        assert np.arctanh(act([14])) == pytest.approx([2], abs=1e-4)


def test_training_evaluation_loading_and_export_share_the_normaliser():
    obs, seen = np.float32([[1, 0, 3], [-1, 0, -2]]), []

    class Watching(bj.Evaluator):
        def evaluate(self, policy, seed):
            seen.append(policy(obs))
            return {"eval_reward": len(seen)}

    config = bj.TrainerConfig(max_opts=30, warmup_period=20, model_dir="run")
    env = bj.EnvConfig("Pendulum-v1")
    agent = bj.TD3(hidden=(8,), batch_size=8, normalize_obs=True)
    state = bj.Trainer.build(config, env).train(agent, evaluator=Watching(env))
    assert main(["export", "run", "--out", "deploy/policy.npz"]) == 0

    normalizer = state.agent.normalizer
    assert np.abs(normalizer.mean).max() > 0.1
    standard = (obs - np.array(normalizer.mean)) / np.sqrt(normalizer.variance)
    expected = 2 * np.array(
        agent.bind(gym.make("Pendulum-v1")).act(state.agent.models.actor.params, standard.clip(-10, 10))
    )
    for actions in (seen[-1], bj.load_policy("run")(obs), numpy_policy.load("deploy/policy.npz")(obs)):
        np.testing.assert_allclose(actions, expected, atol=1e-5)


class Own(nn.Module):
    def __call__(self, x, train):
        return x


class OwnDQN(bj.DQN):
    def act(self, policy, obs):
        return self.action_values(policy, obs).argmin(-1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((bj.DQN(network=Own()),), "agent.network: .*not a network of your own"),
        ((OwnDQN(),), "agent.name: .*OwnDQN"),
        ((bj.DQN(), spaces.Box(0, 1, (10, 10, 4))), "env: .*CNN"),
    ],
)
def test_anything_else_is_refused_by_name_and_nothing_is_written(arguments, message):
    with pytest.raises(bj.ConfigError, match=message):
        export_policy(make_policy(*arguments), Path("policy.npz"))
    assert not list(Path().iterdir())


def test_the_exported_policy_refuses_bad_observations_and_files(exported):
    folder, _ = exported
    with pytest.raises(ValueError, match=r"takes shape \(3,\) or a batch of it, not \(4,\)"):
        numpy_policy.load(folder / "dqn.npz")(np.zeros(4))
    with pytest.raises(ValueError, match="outside its discrete space"):
        numpy_policy.load(folder / "linear.npz")([0, 9])

    Path("cut.npz").write_bytes((folder / "dqn.npz").read_bytes()[:-50])
    np.savez("dataset.npz", observations=np.zeros(3))
    np.save("array.npy", np.zeros(3))
    for path in ("cut.npz", "dataset.npz", "array.npy"):
        with pytest.raises(ValueError, match=f"{path} is not an exported policy"):
            numpy_policy.load(path)
    np.savez("newer.npz", description=json.dumps({"version": numpy_policy.VERSION + 1}))
    with pytest.raises(ValueError, match="use a newer numpy_policy"):
        numpy_policy.load("newer.npz")


def test_an_agent_that_is_not_the_mlp_that_it_claims_to_be_is_found_out():
    class Contrary(bj.DQN):
        _layers = "mlp"

        def act(self, policy, obs):
            return self.action_values(policy, obs).argmin(-1)

    with pytest.raises(bj.ConfigError, match="does not act as the exported MLP would"):
        export_policy(make_policy(Contrary(hidden=(8,))), Path("policy.npz"))
