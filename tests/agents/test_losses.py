"""Each agent's losses and gradients, against the equations of its paper. Only the random draws are shared."""

import jax
import numpy as np
import optax
import pytest

import border_jax as bj
from border_jax.agents.soft import Draw
from tests.agents.reference import (
    BATCH,
    DIMENSIONS,
    KEY,
    assert_descends,
    assert_follows,
    dense,
    flat,
    huber,
    mlp,
    one_device,
    output,
    prepare,
    q_values,
)

RATE = 0.05
SMALL = {"hidden": (5,), "optimizer": optax.sgd(RATE)}
ROWS = np.arange(BATCH)


def normal(key):
    return np.float64(jax.random.normal(key, (BATCH, DIMENSIONS)))


def log_normal(x, mean, std):
    return np.log(np.exp(-(((x - mean) / std) ** 2) / 2) / (std * np.sqrt(2 * np.pi))).sum(-1)


def gaussian(params, obs):
    return output(params, obs), np.exp(np.clip(output(params, obs, "log_std"), -20, 2))


def heads(params, features):
    values = dense(params["output"], features)
    return values + dense(params["value"], features) - values.mean(-1, keepdims=True) if "value" in params else values


def assert_critics_fit(target, state, new, info, batch, size=np.square):
    def errors(params):
        return target - q_values(params, batch.obs, batch.action)

    def loss(params):
        return (batch.weight * size(errors(params))).mean()

    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)
    np.testing.assert_allclose(info.td_error, np.abs(errors(state.critic.params)).mean(0), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"double_dqn": True}, {"dueling": True, "critic_loss": "huber"}], ids=str)
def test_dqn(options):
    agent, state, batch, update = prepare(bj.DQN(tau=0.25, **SMALL, **options), discrete=True)
    new, info = update(state, batch)

    def q(params, obs):
        return heads(params, mlp(params["torso"], obs))

    online, slow = q(state.critic.params, batch.next_obs), q(state.target, batch.next_obs)
    assert (online.argmax(-1) != slow.argmax(-1)).any()
    target = batch.reward + batch.discount * slow[ROWS, (online if agent.double_dqn else slow).argmax(-1)]

    def errors(params):
        return target - q(params, batch.obs)[ROWS, batch.action]

    def loss(params):
        return (batch.weight * (huber if agent.critic_loss == "huber" else np.square)(errors(params))).mean()

    assert ("value" in state.target) == agent.dueling
    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)
    np.testing.assert_allclose(info.td_error, errors(state.critic.params), atol=1e-5)
    assert_follows(new.target, state.target, new.critic.params, 0.25)


@pytest.mark.parametrize("options", [{}, {"double_dqn": True, "dueling": True, "kappa": 0.5}], ids=str)
def test_iqn_with_batch_size_and_sample_counts_all_different(options):
    counts = {"n_quantiles": 3, "n_target_quantiles": 6, "n_act_quantiles": 9, "n_cosines": 2}
    agent, state, batch, update = prepare(bj.IQN(**SMALL, **counts, **options), discrete=True)
    new, info = update(state, batch)
    own, later, choosing = (
        np.float64(jax.random.uniform(key, (BATCH, count)))
        for key, count in zip(jax.random.split(KEY, 4), (3, 6, 9), strict=False)
    )

    def z(params, obs, fractions):
        phi = np.maximum(dense(params["embedding"], np.cos(np.pi * np.arange(2) * fractions[..., None])), 0)
        return heads(params, mlp(params["mixer"], mlp(params["torso"], obs)[:, None] * phi))

    best = z(state.critic.params if agent.double_dqn else state.target, batch.next_obs, choosing).mean(1).argmax(-1)
    target = batch.reward[:, None] + batch.discount[:, None] * z(state.target, batch.next_obs, later)[ROWS, :, best]

    def loss(params):
        predicted, total = z(params, batch.obs, own)[ROWS, :, batch.action], 0
        for i, j in np.ndindex(3, 6):
            delta = target[:, j] - predicted[:, i]
            total += np.abs(own[:, i] - (delta < 0)) * huber(delta, agent.kappa) / agent.kappa / 6
        return (batch.weight * total).mean()

    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)
    assert info.td_error.shape == (BATCH,)


def test_quantile_loss_weighs_errors_by_their_side():
    losses = bj.IQN().quantile_loss(np.array([[[2.0]], [[-2.0]]]), np.full((2, 1), 0.9))
    np.testing.assert_allclose(losses, [1.35, 0.15], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"target_entropy": 50}, {"ent_coef": 0.3, "n_critics": 4, "n_min_critics": 2, "critic_loss": "huber"}],
    ids=["learned entropy", "entropy below its target", "redq with fixed entropy"],
)
def test_sac(options):
    agent, state, batch, update = prepare(
        bj.SAC(gamma=0.99, tau=0.25, policy_delay=1, **SMALL, **options), discrete=False
    )
    new, info = update(state, batch)
    next_key, _, subset_key, _, actor_key = jax.random.split(KEY, 5)
    next_noise, noise = (
        normal(jax.random.split(next_key)[0]),
        normal(jax.random.split(jax.random.split(actor_key)[0])[0]),
    )
    alpha = np.exp(state.log_ent_coef.params) if agent.ent_coef == "auto" else 0.3

    def sample(params, obs, noise):
        mean, std = gaussian(params, obs)
        raw = mean + std * noise
        return np.tanh(raw), log_normal(raw, mean, std) + 2 * np.log(np.cosh(raw)).sum(-1)

    action, log_prob = sample(state.actor.params, batch.next_obs, next_noise)
    subset = np.array(jax.random.permutation(subset_key, 4))[:2] if agent.n_min_critics else [0, 1]
    value = q_values(state.target, batch.next_obs, action)[subset].min(0) - alpha * log_prob
    size = huber if agent.critic_loss == "huber" else np.square
    assert_critics_fit(batch.reward + batch.discount * value, state, new, info, batch, size)
    assert_follows(new.target, state.target, new.critic.params, 0.25)

    def actor_loss(params):
        action, log_prob = sample(params, batch.obs, noise)
        values = q_values(new.critic.params, batch.obs, action)
        return (alpha * log_prob - (values.mean(0) if agent.n_min_critics else values.min(0))).mean()

    assert_descends(actor_loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)
    assert info.metrics["ent_coef"] == pytest.approx(alpha)
    if agent.ent_coef == "auto":
        surplus = -sample(state.actor.params, batch.obs, noise)[1].mean() - (agent.target_entropy or -DIMENSIONS)
        # Adam's first moment is a tenth of the first gradient, and its first step is the learning rate.
        assert new.log_ent_coef.opt_state[0].mu == pytest.approx(surplus / 10, rel=1e-4)
        moved = new.log_ent_coef.params - state.log_ent_coef.params
        assert moved == pytest.approx(-np.sign(surplus) * agent.learning_rate, rel=1e-2)


def test_actor_losses_are_one_per_sample_and_refuse_to_broadcast():
    log_prob, value = np.array([1.0, 2.0]), np.array([10.0, 20.0])
    assert Draw(None, log_prob).soft_value(value, 1.0).tolist() == [9, 18]
    with pytest.raises(AssertionError):
        Draw(None, log_prob).soft_value(value[:, None], 1.0)


@pytest.mark.parametrize("kind", [bj.DQN, bj.IQN, bj.SAC, bj.TD3, bj.AWAC, bj.IQL, bj.BC])
def test_a_column_of_rewards_fails_instead_of_broadcasting(kind):
    _, state, batch, update = prepare(kind(**SMALL), discrete=kind in (bj.DQN, bj.IQN))
    with pytest.raises(AssertionError, match="Chex"):
        update(state, batch._replace(reward=batch.reward[:, None]))


@pytest.mark.parametrize("bc_alpha", [None, 2.5])
def test_td3(bc_alpha):
    _, state, batch, update = prepare(bj.TD3(tau=0.25, target_noise=0.6, bc_alpha=bc_alpha, **SMALL), discrete=False)
    new, info = update(state, batch, step=1)
    noise = np.clip(0.6 * normal(jax.random.split(KEY, 4)[0]), -0.5, 0.5)
    action = np.clip(np.tanh(output(state.target_actor, batch.next_obs)) + noise, -1, 1)
    target = batch.reward + batch.discount * q_values(state.target, batch.next_obs, action).min(0)
    assert_critics_fit(target, state, new, info, batch)

    def first_q(params):
        return q_values(new.critic.params, batch.obs, np.tanh(output(params, batch.obs)))[0]

    scale = np.abs(first_q(state.actor.params)).mean()

    def actor_loss(params):
        cloning = ((np.tanh(output(params, batch.obs)) - batch.action) ** 2).mean()
        return cloning - bc_alpha / scale * first_q(params).mean() if bc_alpha else -first_q(params).mean()

    assert_descends(actor_loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)
    assert_follows(new.target, state.target, new.critic.params, 0.25)
    assert_follows(new.target_actor, state.target_actor, new.actor.params, 0.25)

    waiting, _ = update(state, batch, step=2)
    assert (flat(waiting.critic) == flat(new.critic)).all()
    for name in ("actor", "target", "target_actor"):
        assert (flat(getattr(waiting, name)) == flat(getattr(state, name))).all()


def assert_actor_clones(weights, state, new, info, batch):
    def loss(params):
        mean, std = gaussian(params, batch.obs)
        return -(weights * log_normal(batch.action, np.tanh(mean), std)).mean()

    assert_descends(loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)


@pytest.mark.parametrize("softmax", [False, True])
def test_awac(softmax):
    agent = bj.AWAC(tau=0.25, inv_lambda=2, exp_adv_max=1.1, adv_softmax=softmax, **SMALL)
    _, state, batch, update = prepare(agent, discrete=False)
    new, info = update(state, batch)
    keys = jax.random.split(KEY, 5)

    def sample(obs, key):
        mean, std = gaussian(state.actor.params, obs)
        return np.clip(np.tanh(mean) + std * normal(key), -1, 1)

    value = q_values(state.target, batch.next_obs, sample(batch.next_obs, keys[0])).min(0)
    assert_critics_fit(batch.reward + batch.discount * value, state, new, info, batch)
    taken, own = (q_values(new.critic.params, batch.obs, a).min(0) for a in (batch.action, sample(batch.obs, keys[3])))
    weights = np.exp(2 * (taken - own))
    assert_actor_clones(weights / weights.mean() if softmax else np.minimum(weights, 1.1), state, new, info, batch)
    assert_follows(new.target, state.target, new.critic.params, 0.25)


def test_iql():
    _, state, batch, update = prepare(bj.IQL(tau=0.25, expectile=0.8, inv_lambda=2, **SMALL), discrete=False)
    new, info = update(state, batch)
    q = q_values(state.target, batch.obs, batch.action).min(0)

    def value_loss(params):
        error = q - output(params, batch.obs)[:, 0]
        expectile = np.where(batch.discount > 0, 0.8, 0.99)  # Where nothing follows, it aims for the best action.
        return (batch.weight * np.where(error > 0, expectile, 1 - expectile) * error**2).mean()

    assert_descends(value_loss, state.value, new.value, info.metrics["loss_value"], RATE)
    value, next_value = (output(new.value.params, obs)[:, 0] for obs in (batch.obs, batch.next_obs))
    assert_actor_clones(np.minimum(np.exp(2 * (q - value)), 100), state, new, info, batch)
    assert_critics_fit(batch.reward + batch.discount * next_value, state, new, info, batch)
    assert_follows(new.target, state.target, new.critic.params, 0.25)


def test_advantage_weights_average_one_or_are_clipped_before_they_overflow():
    for unit in (1e-3, 1e3):
        by_default = bj.IQL().weights(np.float32([-unit, unit]), one_device)
        np.testing.assert_allclose(by_default, np.exp([-3, 3]), rtol=1e-5)
    softmax = bj.AWAC(inv_lambda=1, adv_softmax=True)
    for offset in (0, 90):
        weights = softmax.weights(np.float32([0, np.log(3)]) + offset, one_device)
        np.testing.assert_allclose(weights, [0.5, 1.5], rtol=1e-4)
    np.testing.assert_allclose(bj.AWAC(inv_lambda=1).weights(np.float32([0, 90]), one_device), [1, 100], rtol=1e-5)


@pytest.mark.parametrize("discrete", [False, True])
def test_bc(discrete):
    _, state, batch, update = prepare(bj.BC(**SMALL), discrete)
    new, info = update(state, batch)

    def loss(params):
        y = output(params, batch.obs)
        if discrete:
            return -np.log(np.exp(y[ROWS, batch.action]) / np.exp(y).sum(-1)).mean()
        return ((np.tanh(y) - batch.action) ** 2).mean()

    assert_descends(loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)
