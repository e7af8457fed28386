"""Masks, Munchausen, CQL, TQC, ReBRAC and FlashSAC, against their equations in NumPy and values worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import log_softmax, logsumexp, softmax

import border_jax as bj
from border_jax.agents import Atoms, hold_start, unit_weights
from border_jax.learner.learner import Learner
from border_jax.learner.state import AgentState
from border_jax.spaces import MASK, VECTOR, ActionSpec, DiscreteActions, Field, ObservationSpec, Spec
from tests.agents.reference import (
    BATCH,
    CHOICES,
    KEY,
    assert_descends,
    dense,
    flat,
    huber,
    make_batch,
    mlp,
    one_device,
    output,
    prepare,
    q_values,
    random_like,
)
from tests.agents.test_losses import RATE, ROWS, SMALL, assert_critics_fit, gaussian, log_normal, normal


def one_step(agent, values, action, reward, discount, next_mask=None):
    """A DQN whose networks give `values` whatever they see. Returns its greedy action, TD target and loss."""
    size = len(values)
    mask = Field((), (size,), "uint8") if next_mask else None
    spec = Spec(ObservationSpec((Field((), (1,), "float32"),), mask=mask), DiscreteActions(size, "int64"))
    learner = Learner.of(agent.replace(hidden=(), reward_scale=1, normalize_obs=False, critic_loss="mse"), spec)
    params = {"output": {"kernel": np.zeros((1, size), np.float32), "bias": np.float32(values)}}
    critic = bj.agents.Model(params, learner.agent.critic.optimizer.init(params))
    state = AgentState({"models": type(jax.eval_shape(learner.agent.init, KEY))(critic, params)})
    obs = [np.zeros((1, 1), np.float32)] * 2
    if next_mask:
        obs = [{VECTOR: obs[0], MASK: np.uint8([legal])} for legal in ([0, 1, 1], next_mask)]
    batch = bj.agents.Batch(
        obs[0], np.int32([action]), np.float32([reward]), obs[1], np.float32([discount]), np.ones(1)
    )
    info = jax.jit(lambda: learner.update(state, batch, KEY, jnp.uint32(0), one_device)[1])()
    return (
        learner.actor.act(learner.policy(state), None, obs[0])[0],
        info.td_error + values[action],
        info.metrics["loss_critic"],
    )


def test_values_worked_by_hand():
    assert one_step(bj.DQN(), [5, 1, 3], 1, 0, 0, [1, 1, 1])[0] == 2
    for agent in (bj.DQN(), bj.DQN(double_dqn=True)):
        assert one_step(agent, [10, 2, 4], 1, 1, 0.9, [0, 1, 1])[1] == pytest.approx(4.6)
        assert one_step(agent, [10, 2, 4], 1, 1, 0, [0, 0, 0])[1] == 1
    assert one_step(bj.DQN(munchausen={}), [0, 0], 0, 0, 0)[1] == pytest.approx(-0.018715, abs=1e-6)
    assert one_step(bj.DQN(cql_alpha=1), [0, np.log(3)], 0, 0, 0)[2] == pytest.approx(np.log(4))
    quantiles = jnp.array([[[1, 2, 3]], [[4, 8, 9]]])
    assert bj.TQC(n_quantiles=3, n_dropped=1).truncated(quantiles).ravel().tolist() == [1, 2, 3, 4]
    moved = Atoms(3, 1).values + np.float32([[0.25], [0], [5]])
    assert Atoms(3, 1).project(moved, np.float32([[0, 1, 0]] * 3)).tolist() == [[0, 0.75, 0.25], [0, 1, 0], [0, 0, 1]]


def with_masks(batch):
    masks = np.random.default_rng(1).random((2, BATCH, CHOICES)) < 0.5
    masks[:, ROWS, batch.action] = True
    return batch._replace(extras={"action_mask": masks[0], "next_action_mask": masks[1]}), *masks


def munchausen_target(batch, mask, next_mask, values, next_values, next_outputs):
    """Equation 2 of the paper, with alpha 0.7 and a temperature of 0.5. `next_outputs` is [..., batch, action]."""
    log_policy, next_log_policy = (
        log_softmax(np.where(m, v, -1e9) / 0.5, -1) for m, v in ((mask, values), (next_mask, next_values))
    )
    later = (np.exp(next_log_policy) * (next_outputs - 0.5 * next_log_policy)).sum(-1)
    return batch.reward + 0.7 * np.clip(0.5 * log_policy[ROWS, batch.action], -1, 0) + batch.discount * later


def penalty(values, mask, batch):
    return 2 * (batch.weight * (logsumexp(np.where(mask, values, -np.inf), -1) - values[ROWS, batch.action])).mean()


OPTIONS = {"munchausen": {"alpha": 0.7, "temperature": 0.5}, "cql_alpha": 2, **SMALL}


def test_dqn_with_munchausen_cql_and_masks():
    _, state, batch, update = prepare(bj.DQN(**OPTIONS, critic_loss="mse"), discrete=True)
    batch, mask, next_mask = with_masks(batch)
    new, info = update(state, batch)
    later = output(state.target, batch.next_obs)
    target = munchausen_target(batch, mask, next_mask, output(state.target, batch.obs), later, later)

    def loss(params):
        values = output(params, batch.obs)
        return (batch.weight * (target - values[ROWS, batch.action]) ** 2).mean() + penalty(values, mask, batch)

    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)


def test_iqn_with_munchausen_cql_and_masks():
    sizes = {"n_cosines": 3, "n_quantiles": 2, "n_target_quantiles": 3, "n_act_quantiles": 4}
    _, state, batch, update = prepare(bj.IQN(**OPTIONS, **sizes), discrete=True)
    batch, mask, next_mask = with_masks(batch)
    new, info = update(state, batch)
    own, later, acting = (
        np.float64(jax.random.uniform(key, (BATCH, n)))
        for key, n in zip(jax.random.split(KEY, 4), (2, 3, 4), strict=False)
    )

    def quantiles(params, obs, fractions):
        embedding = np.maximum(dense(params["embedding"], np.cos(np.pi * np.arange(3) * fractions.T[..., None])), 0)
        return dense(params["output"], mlp(params["mixer"], mlp(params["torso"], obs) * embedding))

    means = (quantiles(state.target, obs, acting).mean(0) for obs in (batch.obs, batch.next_obs))
    target = munchausen_target(batch, mask, next_mask, *means, quantiles(state.target, batch.next_obs, later))

    def loss(params):
        outputs = quantiles(params, batch.obs, own)
        error = target - outputs[:, None, ROWS, batch.action]
        losses = (np.abs(own.T[:, None] - (error < 0)) * huber(error)).mean(1).sum(0)
        return (batch.weight * losses).mean() + penalty(outputs.mean(0), mask, batch)

    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)


def squashed(mean, std, noise):
    raw = mean + std * noise
    return np.tanh(raw), log_normal(raw, mean, std) + 2 * np.log(np.cosh(raw)).sum(-1)


def test_tqc():
    _, state, batch, update = prepare(
        bj.TQC(n_quantiles=4, n_dropped=1, ent_coef=0.3, policy_delay=1, **SMALL), discrete=False
    )
    new, info = update(state, batch)
    next_key, *_, actor_key = jax.random.split(KEY, 4)

    def quantiles(critics, obs, action):
        return np.array([output(params, np.concatenate([obs, action], -1)) for params in critics])

    action, log_prob = squashed(*gaussian(state.actor.params, batch.next_obs), normal(jax.random.split(next_key)[0]))
    kept = np.sort(np.hstack(quantiles(state.target, batch.next_obs, action)))[:, :6]
    target = batch.reward[:, None] + batch.discount[:, None] * (kept - 0.3 * log_prob[:, None])

    def loss(params):
        error = target[:, None] - quantiles(params, batch.obs, batch.action)[..., None]
        losses = np.abs(np.array([[1], [3], [5], [7]]) / 8 - (error < 0)) * huber(error)
        return (batch.weight * losses.mean((0, 2, 3))).mean()

    noise = normal(jax.random.split(jax.random.split(actor_key)[0])[0])

    def actor_loss(params):
        action, log_prob = squashed(*gaussian(params, batch.obs), noise)
        return 0.3 * log_prob.mean() - quantiles(new.critic.params, batch.obs, action).mean()

    assert_descends(loss, state.critic, new.critic, info.metrics["loss_critic"], RATE)
    assert_descends(actor_loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)


def test_rebrac():
    agent = bj.ReBRAC(layer_norm=False, actor_bc_coef=0.3, critic_bc_coef=0.7, **SMALL)
    _, state, batch, update = prepare(agent, discrete=False)
    logged, known = batch.action[::-1], ROWS != 3
    new, info = update(state, batch._replace(extras={"next_action": logged, "has_next_action": known}), step=1)
    noise = np.clip(0.2 * normal(jax.random.split(KEY, 4)[0]), -0.5, 0.5)
    action = np.clip(np.tanh(output(state.target_actor, batch.next_obs)) + noise, -1, 1)
    later = q_values(state.target, batch.next_obs, action).min(0) - 0.7 * known * ((action - logged) ** 2).sum(-1)
    assert_critics_fit(batch.reward + batch.discount * later, state, new, info, batch)

    def value(params):
        return q_values(new.critic.params, batch.obs, np.tanh(output(params, batch.obs))).min(0)

    def actor_loss(params):
        distance = ((np.tanh(output(params, batch.obs)) - batch.action) ** 2).sum(-1)
        return (0.3 * distance - value(params) / np.abs(value(state.actor.params)).mean()).mean()

    assert_descends(actor_loss, state.actor, new.actor, info.metrics["loss_actor"], RATE)


def residual(params, x, train, head="output"):
    torso, statistics = params["torso"], params["_state"]["batch_stats"]["torso"]

    def norm(x, name):
        mean, variance = (x.mean(0), x.var(0)) if train else (statistics[name]["mean"], statistics[name]["var"])
        return (x - mean) / np.sqrt(variance + 1e-5) * torso[name]["scale"] + torso[name]["bias"]

    x = norm(np.float64(x), "input_norm") @ torso["embedding"]["kernel"]
    inner = np.maximum(norm(x @ torso["expand_0"]["kernel"], "expand_norm_0"), 0)
    x = x + np.maximum(norm(inner @ torso["project_0"]["kernel"], "project_norm_0"), 0)
    return dense(params[head], x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * torso["output_norm"]["scale"])


def test_flashsac():
    agent = bj.FlashSAC(hidden=(3,), expansion=2, n_atoms=5, max_value=2, policy_delay=1, optimizer=SMALL["optimizer"])
    agent, state, batch, update = prepare(agent, discrete=False)
    state = jax.tree.map_with_path(lambda path, x: abs(x) + 0.5 if "var" in jax.tree_util.keystr(path) else x, state)
    new, info = update(state, batch)
    actor_key, next_key, *_ = jax.random.split(KEY, 4)
    atoms, both_obs = np.linspace(-2, 2, 5), np.concatenate([batch.obs, batch.next_obs])

    def act(params, obs, train, key):
        mean, raw = (residual(params, obs, train, head)[:BATCH] for head in ("output", "log_std"))
        return squashed(mean, np.exp(-4 + 6 * np.tanh(raw)), normal(key))

    def logits(critics, obs, action, train):
        return np.array([residual(params, np.concatenate([obs, action], -1), train) for params in critics])

    action, log_prob = act(state.actor.params, both_obs, True, jax.random.split(actor_key)[0])
    value = (softmax(logits(state.critic.params, batch.obs, action, False), -1) @ atoms).min(0)
    expected = (np.exp(state.log_ent_coef.params) * log_prob - value).mean()
    assert info.metrics["loss_actor"] == pytest.approx(expected, rel=1e-3)
    surplus = -log_prob.mean() - np.log(2 * np.pi * np.e * 0.15**2)
    assert new.log_ent_coef.opt_state[0].mu == pytest.approx(np.exp(state.log_ent_coef.params) * surplus / 10, rel=1e-3)

    action, log_prob = act(new.actor.params, batch.next_obs, False, next_key)
    both_actions = np.concatenate([batch.action, action])
    later = softmax(logits(state.target, both_obs, both_actions, True)[:, BATCH:], -1)
    later, target = later[(later @ atoms).argmin(0), ROWS], np.zeros((BATCH, 5))
    for row, atom in np.ndindex(BATCH, 5):
        entropy_bonus = -np.exp(new.log_ent_coef.params) * log_prob[row]
        place = np.clip(batch.reward[row] + batch.discount[row] * (atoms[atom] + entropy_bonus), -2, 2) + 2
        lower = min(int(place), 3)
        target[row, lower : lower + 2] += later[row, atom] * np.array([lower + 1 - place, place - lower])
    log_probabilities = log_softmax(logits(state.critic.params, both_obs, both_actions, True)[:, :BATCH], -1)
    assert info.metrics["loss_critic"] == pytest.approx(
        -(batch.weight * (target * log_probabilities).sum(-1)).mean(), rel=1e-3
    )

    before, after = (
        params[0]["_state"]["batch_stats"]["torso"]["input_norm"]["mean"]
        for params in (state.critic.params, new.critic.params)
    )
    np.testing.assert_allclose(after, 0.99 * before + 0.01 * np.hstack([both_obs, both_actions]).mean(0), atol=1e-6)
    torso = new.critic.params[1]["torso"]
    np.testing.assert_allclose(np.linalg.norm(torso["expand_0"]["kernel"], axis=0), 1, rtol=1e-5)
    assert np.linalg.norm(flat(torso["expand_norm_0"])) == pytest.approx(12**0.5)
    assert np.allclose(flat(unit_weights(torso)), flat(torso), atol=1e-6)


def test_noise_is_held_for_k_steps_with_a_chance_of_one_over_k_squared():
    starts = np.array(jax.jit(jax.vmap(lambda step: hold_start(KEY, step)))(np.arange(40_000, dtype=np.uint32)))
    first, lengths = np.unique(starts, return_counts=True)
    assert (np.diff(first) == lengths[:-1]).all() and lengths.max() == 16
    chances = 1 / np.arange(1, 17) ** 2
    np.testing.assert_allclose(np.bincount(lengths)[1:] / len(lengths), chances / chances.sum(), atol=0.01)


@pytest.mark.parametrize("kind", [bj.DQN, bj.IQN, bj.BC])
def test_each_branch_learns_from_its_own_choice_alone(kind):
    space = Spec(ObservationSpec.of(spaces.Box(-9, 9, (3,))), ActionSpec.of(spaces.MultiDiscrete([2, 3])))
    agent = kind(
        branches=True, **SMALL, **({"critic_loss": "mse", "double_dqn": False} if kind is bj.DQN else {})
    ).bind(space)
    state, batch = random_like(jax.eval_shape(agent.init, KEY)), make_batch(True)
    batch = batch._replace(action=np.tile(np.int32([1, 2]), (BATCH, 1)))
    new, info = jax.jit(lambda: agent.update(state, batch, KEY, jnp.uint32(0), one_device))()
    moved = new[0].params["output"]["bias"] != state[0].params["output"]["bias"]
    assert moved.tolist() == (
        [True, True, False, True, True, True] if kind is bj.BC else [False, True, False, False, False, True]
    )
    if kind is bj.DQN:
        later, values = output(state.target, batch.next_obs), output(state.critic.params, batch.obs)[:, [1, 5]]
        target = batch.reward + batch.discount * (later[:, :2].max(-1) + later[:, 3:].max(-1)) / 2
        assert info.metrics["loss_critic"] == pytest.approx((batch.weight * (target - values.T) ** 2).mean(), rel=1e-4)
