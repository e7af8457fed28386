import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import border_jax as bj
from border_jax.core.generator import root_key
from border_jax.learner.learner import Learner
from tests.agents.reference import (
    CHOICES,
    KEY,
    OBS,
    assert_follows,
    flat,
    make_batch,
    one_device,
    output,
    prepare,
    random_like,
    spec,
)

SAME_OBS = np.ones((20_000, OBS), np.float32)


def changes(agent, discrete, names, n_updates):
    """For each of the state's fields, the updates that changed it, counted from 1."""
    _, state, batch, update = prepare(agent, discrete)
    changed = {name: [] for name in names}
    for step in range(n_updates):
        before, (state, _) = state, update(state, batch, step=step)
        for name in names:
            if (flat(getattr(state, name)) != flat(getattr(before, name))).any():
                changed[name].append(step + 1)
    return changed, state


def test_hard_target_updates_count_optimization_steps():
    agent = bj.DQN(hidden=(5,), tau=1, soft_update_interval=3, n_updates_per_opt=2)
    changed, state = changes(agent, True, ["target"], 12)
    assert changed == {"target": [6, 12]}
    assert_follows(state.target, state.target, state.critic.params, 1)


def test_policy_delay_holds_back_sacs_actor_and_entropy_but_not_its_targets():
    changed, _ = changes(bj.SAC(hidden=(5,), policy_delay=3), False, ["actor", "log_ent_coef", "target"], 6)
    assert changed == {"actor": [3, 6], "log_ent_coef": [3, 6], "target": [1, 2, 3, 4, 5, 6]}


def steps_of(agent, gradient, n_updates, rate=None):
    """What the agent's optimizer adds to weights of 1."""
    optimizer, params = agent.make_optimizer(rate), np.ones(len(gradient), np.float32)

    def one(state, _):
        step, state = optimizer.update(np.float32(gradient), state, params)
        return state, step

    return np.array(jax.jit(lambda: jax.lax.scan(one, optimizer.init(params), length=n_updates)[1])())


@pytest.mark.parametrize(("schedule", "after_a_quarter"), [("linear", 0.75), ("cosine", (1 + 0.5**0.5) / 2)])
@pytest.mark.parametrize("optimizer", [None, "optax:sgd"])
def test_learning_rate_schedules_count_updates_and_then_stay(schedule, after_a_quarter, optimizer):
    rate = {"schedule": schedule, "init": 1e-3, "final": 0, "steps": 100}
    steps = -steps_of(bj.DQN(learning_rate=rate, optimizer=optimizer), [1.0], 120)[:, 0]
    np.testing.assert_allclose(steps[[0, 25, 50, 100, 119]], [1e-3, after_a_quarter * 1e-3, 5e-4, 0, 0], atol=1e-7)


def test_max_grad_norm_clips_the_whole_gradient_before_the_optimizer():
    np.testing.assert_allclose(steps_of(bj.DQN(max_grad_norm=1, optimizer=optax.sgd(1.0)), [3, 4], 1), [[-0.6, -0.8]])
    # Adam's step halves where the gradient is as small as its epsilon.
    step = steps_of(bj.DQN(max_grad_norm=1e-8, learning_rate=1), [5.0], 1)
    np.testing.assert_allclose(step, [[-0.5]], rtol=1e-3)


def test_weight_decay_is_decoupled():
    np.testing.assert_allclose(steps_of(bj.DQN(weight_decay=0.1, learning_rate=0.5), [0.0], 1), [[-0.05]], rtol=1e-6)


def test_critics_learn_at_their_own_rate():
    _, state, batch, update = prepare(bj.IQL(hidden=(5,), learning_rate=1e-3, critic_learning_rate=1e-2), False)
    new, _ = update(state, batch)
    for name, rate in {"actor": 1e-3, "critic": 1e-2, "value": 1e-2}.items():
        moved = flat(getattr(new, name).params) - flat(getattr(state, name).params)
        assert np.abs(moved).max() == pytest.approx(rate, rel=1e-2)


def test_dropout_acts_in_updates_alone_and_anew_in_each():
    agent, state, batch, update = prepare(bj.DQN(hidden=(32,), dropout=0.5), discrete=True)
    one, again, other = (update(state, batch, key)[1].td_error for key in (KEY, KEY, jax.random.key(1)))
    assert (one == again).all() and (one != other).all()
    values = jax.jit(agent.action_values)(state.critic.params, batch.obs, KEY)
    np.testing.assert_allclose(values, output(state.critic.params, batch.obs), atol=1e-5)


def test_droq_regularises_each_critic_with_its_own_mask_and_leaves_the_actor_plain():
    agent, state, batch, _ = prepare(bj.SAC(hidden=(32,), dropout=0.5, layer_norm=True), discrete=False)
    assert "norm_0" in state.critic.params[0]["torso"] and "norm_0" not in state.actor.params["torso"]
    twins = [state.critic.params[0]] * 2
    values = jax.jit(lambda key: agent.critics(twins, batch.obs, batch.action, key=key))(KEY)
    assert (values[0] != values[1]).all()


def test_targets_start_as_copies_and_critics_differ():
    state = jax.jit(bj.TD3(hidden=(5,)).bind(spec(False)).init)(KEY)
    assert (flat(state.target) == flat(state.critic.params)).all()
    assert (flat(state.target_actor) == flat(state.actor.params)).all()
    assert (flat(state.target[0]) != flat(state.target[1])).any()


def explorer(agent, discrete):
    agent, state, _, _ = prepare(agent, discrete)
    policy, explore = agent.policy(state), jax.jit(agent.explore)
    return policy, lambda obs, env_steps=0: np.array(explore(policy, obs, root_key(0), np.float32(env_steps)))


def test_epsilon_falls_linearly_and_each_observation_tosses_its_own_coin():
    agent = bj.DQN(hidden=(5,), eps_start=1, eps_final=0.2, final_step=100)
    policy, explore = explorer(agent, discrete=True)
    greedy = np.arange(CHOICES) == output(policy, SAME_OBS[0]).argmax()
    for env_steps, epsilon in [(0, 1), (50, 0.6), (100, 0.2), (2**32, 0.2)]:
        shares = np.bincount(explore(SAME_OBS, env_steps)) / len(SAME_OBS)
        np.testing.assert_allclose(shares, epsilon / CHOICES + (1 - epsilon) * greedy, atol=0.015)
        assert agent.schedules(env_steps) == {"epsilon": pytest.approx(epsilon)}


def test_softmax_explorer_draws_in_proportion_to_exp_q():
    policy, explore = explorer(bj.DQN(hidden=(5,), explorer="softmax"), discrete=True)
    odds = np.exp(output(policy, SAME_OBS[0]))
    np.testing.assert_allclose(np.bincount(explore(SAME_OBS)) / len(SAME_OBS), odds / odds.sum(), atol=0.015)


@pytest.mark.parametrize("kind", [bj.SAC, bj.TD3, bj.AWAC])
def test_identical_observations_and_action_dimensions_get_independent_noise(kind):
    actions = explorer(kind(hidden=(5,)), discrete=False)[1](SAME_OBS)
    assert np.abs(actions).max() <= 1 and actions.std(0).min() > 0.03
    correlations = np.corrcoef(np.hstack([actions[1:], actions[:-1]]).T)
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.03)


def test_updates_see_observations_normalised_by_the_statistics_that_the_policy_gets():
    learner = Learner.of(bj.BC(hidden=(5,), normalize_obs=True), spec(False))
    state = random_like(jax.eval_shape(learner.init, KEY))._replace(normalizer=learner.standardise.init(KEY))
    batch = make_batch(False)
    batch = batch._replace(obs=100 + 20 * batch.obs)
    new, info = jax.jit(lambda: learner.update(state, batch, KEY, 0, one_device))()
    standard = (batch.obs - batch.obs.mean(0)) / batch.obs.std(0)
    loss = ((np.tanh(output(state.models.actor.params, standard)) - batch.action) ** 2).mean()
    assert info.metrics["loss_actor"] == pytest.approx(loss, rel=1e-4)
    expected = np.tanh(output(jax.device_get(new.models.actor.params), standard))
    np.testing.assert_allclose(learner.actor.act(learner.policy(new), None, batch.obs)[0], expected, atol=1e-4)


class RunningMean(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train)(x)


class NoTrainFlag(nn.Module):
    def __call__(self, x):
        return x


class Unflattened(nn.Module):
    def __call__(self, x, train):
        return x[..., None]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (bj.DQN, {"network": NoTrainFlag()}, r"network: NoTrainFlag.__call__ should take \(x, train\)"),
        (bj.DQN, {"network": Unflattened()}, r"Unflattened should return \[batch, features\]"),
        (bj.DQN, {"network": RunningMean}, "network: should be an instance"),
        (bj.DQN, {"optimizer": optax.sgd}, "optimizer: should be an Optax"),
        (bj.DQN, {"optimizer": "optax:sgd", "weight_decay": 0.1}, "weight_decay: does not combine"),
        (bj.TD3, {"optimizer": optax.sgd(1), "critic_learning_rate": 0.1}, "critic_learning_rate: does not combine"),
        (bj.SAC, {"n_min_critics": 3}, "n_min_critics: cannot exceed"),
        (bj.SAC, {"ent_coef": 0.1, "target_entropy": -1}, "target_entropy: applies only"),
    ],
)
def test_what_cannot_work_is_refused_by_name(kind, options, message):
    with pytest.raises(bj.ConfigError, match=message):
        prepare(kind(**options), discrete=kind is bj.DQN)


@pytest.mark.parametrize("kind", [bj.DQN, bj.IQN, bj.PQN, bj.TQC, bj.TD3, bj.AWAC])
def test_an_agent_that_does_not_fit_the_action_space_names_those_that_do(kind):
    discrete = kind not in (bj.DQN, bj.IQN, bj.PQN)
    with pytest.raises(bj.ConfigError, match=f"{kind.__name__.lower()} needs .* use {'dqn' if discrete else 'sac'}"):
        kind().bind(spec(discrete))
