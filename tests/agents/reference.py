"""Networks in NumPy float64 and gradients by finite differences, to check the agents against."""

from functools import partial

import jax
import numpy as np
from gymnasium import spaces

from border_jax.agents import Batch
from border_jax.spaces import ActionSpec, ObservationSpec, Spec

BATCH, OBS, CHOICES, DIMENSIONS = 7, 3, 4, 2
KEY = jax.random.key(0)


def spec(discrete):
    actions = spaces.Discrete(CHOICES) if discrete else spaces.Box(-1, 1, (DIMENSIONS,))
    return Spec(ObservationSpec.of(spaces.Box(-9, 9, (OBS,))), ActionSpec.of(actions))


def one_device(tree, collective=None):
    return tree


def make_batch(discrete):
    """With a terminal step, unequal weights, and actions exactly on the bounds."""
    rng = np.random.default_rng(0)
    obs, next_obs = rng.normal(size=(2, BATCH, OBS)).astype(np.float32)
    action = rng.uniform(-1, 1, (BATCH, DIMENSIONS)).astype(np.float32)
    action[0] = [1, -1]
    reward, weight = rng.normal(0, 2, BATCH).astype(np.float32), rng.uniform(0.2, 1, BATCH).astype(np.float32)
    discount = np.array([0, 0.81, *[0.9] * (BATCH - 2)], np.float32)
    choice = rng.integers(CHOICES, size=BATCH, dtype=np.int32)
    return Batch(obs, choice if discrete else action, reward, next_obs, discount, weight)


def random_like(shapes, seed=0):
    """Weights without compiling an `init`. Biases are not zero, and targets differ from their networks."""
    rng = np.random.default_rng(seed)

    def fill(path, leaf):
        fresh = "opt_state" in jax.tree_util.keystr(path)
        return (np.zeros(leaf.shape) if fresh else rng.normal(0, 0.5, leaf.shape)).astype(leaf.dtype)

    return jax.tree.map_with_path(fill, shapes)


def prepare(agent, discrete):
    """The bound agent, a state, a batch, and `update(state, batch, key, step)`."""
    agent = agent.bind(spec(discrete))
    state = random_like(jax.eval_shape(agent.init, KEY))
    compiled = jax.jit(partial(agent.update, reduce=one_device))

    def update(state, batch, key=KEY, step=0):
        return jax.device_get(compiled(state, batch, key, np.uint32(step)))

    return agent, state, make_batch(discrete), update


def dense(params, x):
    return x @ np.float64(params["kernel"]) + params["bias"]


def mlp(params, x):
    for layer in range(sum(name.startswith("dense") for name in params)):
        x = dense(params[f"dense_{layer}"], x)
        if norm := params.get(f"norm_{layer}"):
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * norm["scale"] + norm[
                "bias"
            ]
        x = np.maximum(x, 0)
    return x


def output(params, x, head="output"):
    return dense(params[head], mlp(params["torso"], x))


def q_values(critics, obs, action):
    return np.array([output(params, np.concatenate([obs, action], -1))[:, 0] for params in critics])


def huber(error, kappa=1.0):
    return np.where(np.abs(error) <= kappa, error**2 / 2, kappa * (np.abs(error) - kappa / 2))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=np.float64)


def gradient(loss, params):
    params = jax.tree.map(lambda leaf: np.array(leaf, np.float64), params)
    slopes = []
    for leaf in jax.tree.leaves(params):
        for index in np.ndindex(leaf.shape):
            middle, ends = leaf[index], []
            for shift in (1e-6, -1e-6):
                leaf[index] = middle + shift
                ends.append(loss(params))
            leaf[index] = middle
            slopes.append((ends[0] - ends[1]) / 2e-6)
    return np.array(slopes)


def assert_descends(loss, before, after, reported, rate=1.0):
    """The model took one step of plain gradient descent on `loss`, and reported its value."""
    expected = gradient(loss, before.params)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(reported, loss(before.params), rtol=1e-4, atol=1e-5)
    moved = (flat(before.params) - flat(after.params)) / rate
    np.testing.assert_allclose(moved, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def assert_follows(target_after, target_before, params, tau):
    np.testing.assert_allclose(flat(target_after), tau * flat(params) + (1 - tau) * flat(target_before), atol=1e-6)
