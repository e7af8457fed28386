"""Actions that are a choice and an amount."""

import json

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.agents import ActionSpec, Batch
from border_jax.cli import main
from border_jax.spaces import ObservationSpec, Spec
from tests.agents.reference import KEY, assert_descends, one_device, output, random_like
from tests.support.runs import slow_but, tiny, train_in_two_parts

ORDER = spaces.Dict(supplier=spaces.Discrete(3, start=1), amount=spaces.Box(0, 100, (1,)))
PARTS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]]),
        spaces.MultiBinary(2),
        spaces.Box(-2, 5, (2, 1)),
        spaces.Box(0, 3, (), np.int64),
    ]
)


def nested(parts):
    return st.lists(parts, min_size=1, max_size=3).flatmap(
        lambda own: st.sampled_from([spaces.Tuple(own), spaces.Dict(dict(zip("zab", own, strict=False)))])
    )


@given(nested(st.one_of(PARTS, nested(PARTS))), st.integers(0, 99))
def test_any_nesting_goes_to_the_env_and_back_and_through_json(space, seed):
    action = ActionSpec.of(space)
    draws = np.random.default_rng(seed).random((5, *action.zeros().shape))
    each = [action.to_env(row) for row in action.from_uniform(draws)]
    assert all(space.contains(jax.tree.map(np.asarray, one)) for one in each)
    again = action.to_env(action.from_env(action.stacked(each)))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), again, action.stacked(each))
    assert ActionSpec.from_dict(json.loads(json.dumps(action.to_dict()))) == action


def test_an_integer_box_reaches_both_bounds():
    assert ActionSpec.of(spaces.Box(2, 9, (3,), np.int64)).to_env(np.tanh([-3, 0.1, 3])).tolist() == [2, 6, 9]


@pytest.mark.parametrize("part", [spaces.Box(0, np.inf, (1,)), spaces.Text(5), spaces.Tuple([])])
def test_an_unfit_part_is_refused_by_its_path(part):
    with pytest.raises(bj.ConfigError, match="at 'order/1'"):
        ActionSpec.of(spaces.Dict(order=spaces.Tuple([spaces.Discrete(2), part])))


def test_the_losses_of_sac_are_those_of_delalleau_et_al(monkeypatch):
    rng, count, rate = np.random.default_rng(0), 6, 0.01
    noise, (obs, next_obs) = rng.normal(size=(count, 1)), rng.normal(size=(2, count, 2)).astype(np.float32)
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, dtype: jnp.float32(noise))
    chosen, amount = rng.integers(3, size=count), rng.uniform(-1, 1, (count, 1))
    mask = np.ones((count, 3), bool)
    mask[np.arange(3), (chosen[:3] + 1) % 3] = False
    reward, discount, weight = np.float32([rng.normal(size=count), [0, *[0.9] * 5], rng.random(count)])
    extras = {"action_mask": mask, "next_action_mask": mask[::-1]}
    batch = Batch(obs, np.float32(np.c_[chosen, amount]), reward, next_obs, discount, weight, extras)
    agent = bj.SAC(hidden=(4,), optimizer=optax.sgd(rate), policy_delay=1, critic_loss="mse", target_entropy=-1)
    agent = agent.bind(Spec(ObservationSpec.of(spaces.Box(-9, 9, (2,))), ActionSpec.of(ORDER)))
    before = random_like(jax.eval_shape(agent.init, KEY))
    after, info = jax.jit(agent.update, static_argnums=4)(before, batch, KEY, np.uint32(0), one_device)
    of_amount, of_choice = np.exp(before.log_ent_coef.params)

    def soft_value(actor, critics, obs, legal):
        log_std = output(actor, obs, "log_std")
        drawn = np.tanh(output(actor, obs) + np.exp(log_std) * noise)
        log_density = (-(noise**2) / 2 - log_std - np.log(2 * np.pi) / 2 - np.log(1 - drawn**2))[:, 0]
        odds = np.exp(output(actor, obs, "logits")) * legal
        chances = odds / odds.sum(-1, keepdims=True)
        values = np.min([output(critic, np.c_[obs, drawn]) for critic in critics], 0)
        return (chances * (values - of_choice * np.log(chances + ~legal))).sum(-1) - of_amount * log_density

    target = reward + discount * soft_value(before.actor.params, before.target, next_obs, mask[::-1])

    def critic_loss(critics):
        values = np.array([output(critic, np.c_[obs, amount])[np.arange(count), chosen] for critic in critics])
        return (weight * (values - target) ** 2).mean()

    assert_descends(critic_loss, before.critic, after.critic, info.metrics["loss_critic"], rate)
    critics = jax.device_get(after.critic.params)
    assert_descends(
        lambda actor: -soft_value(actor, critics, obs, mask).mean(),
        before.actor,
        after.actor,
        info.metrics["loss_actor"],
        rate,
    )


class JaxShop:
    """Each supplier is best in one season, and wants another amount."""

    observation_space, action_space = spaces.Discrete(3), ORDER

    def reset(self, key):
        return (season := jax.random.randint(key, (), 0, 3)), season

    def step(self, key, season, action):
        miss = jnp.abs(action["amount"][0] - (30 * action["supplier"] - 10)) / 50
        return season, season, (action["supplier"] == season + 1) - miss, True, False, {}


class Shop(gym.Env):
    """Five orders long. The third supplier is closed in the first season."""

    observation_space, action_space = spaces.Box(0, 2, (1,)), ORDER

    def _look(self):
        self.season = self.np_random.integers(3)
        return np.float32([self.season]), {"open": np.array([1, 1, self.season > 0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self._look()

    def step(self, action):
        assert ORDER.contains(action), action
        reward = (action["supplier"] == self.season + 1) - abs(action["amount"][0] - 30 * action["supplier"] + 10) / 50
        self.left -= 1
        obs, info = self._look()
        return obs, reward, not self.left, False, info


def shops(num_envs):
    return gym.vector.SyncVectorEnv([Shop] * num_envs)


def by_season(observation, action_mask=None):
    return {"supplier": observation[0] + 1, "amount": 30 * observation + 20}


def shop(overrides=None):
    return tiny(
        "auto", {"env": {"id": None, "entry_point": f"{__name__}:Shop", "action_mask": "info.open"}} | (overrides or {})
    )


def test_it_learns_the_amount_that_goes_with_each_choice():
    env = {"entry_point": f"{__name__}:JaxShop", "backend": "jax"}
    agent = {"hidden": [32, 32], "batch_size": 64, "learning_rate": 3e-3}
    summary = bj.train({"env": env, "agent": agent, "trainer": {"max_opts": 2000, "warmup_period": 500}}, out="run")
    order = bj.load_policy("run")(np.arange(3))
    assert order["supplier"].tolist() == [1, 2, 3] and order["amount"].ravel() == pytest.approx([20, 50, 80], abs=6)
    assert summary["verdict"] == "learned"


def test_with_masks_it_resumes_in_mid_episode_exports_and_is_cloned_from_a_rule(capsys):
    runtime = pytest.importorskip("onnxruntime")
    train_in_two_parts(shop(), stop=23)
    policy = bj.load_policy("run")
    policy.export("policy.onnx")
    seasons, masks = np.float32([[0], [1], [2]]), np.array([[0, 1, 0], [1, 0, 0], [1, 1, 1]], bool)
    exported = runtime.InferenceSession("policy.onnx").run(
        ["action/supplier", "action/amount"], {"observation": seasons, "action_mask": masks}
    )
    ours = policy(seasons, action_mask=masks)
    assert exported[0].tolist() == ours["supplier"].tolist() and exported[0][:2].tolist() == [2, 1]
    np.testing.assert_allclose(exported[1], ours["amount"], rtol=1e-4)

    assert main(f"collect run --policy {__name__}:by_season --episodes 30 --noise 0.1 --out log.npz".split()) == 0
    log = np.load("log.npz")
    assert log["action_masks"][np.arange(150), log["actions/supplier"] - 1].all()
    agent = {"name": "bc", "hidden": [16], "learning_rate": 0.02}
    bj.train({"env": shop()["env"], "dataset": "log.npz", "agent": agent, "trainer": {"max_opts": 300}}, out="clone")
    order = bj.load_policy("clone")(seasons, action_mask=np.ones((3, 3)))
    assert order["supplier"].tolist() == [1, 2, 3] and order["amount"].ravel() == pytest.approx([20, 50, 80], abs=6)


LAYOUTS = {
    "vector": {"env.entry_point": f"{__name__}:shops", "env.backend": "vector", "env.num_envs": 2},
    "seeds and devices": {"seed": [0, 1], "devices": 2, "env.num_envs": 2, "replay.per_config": {}},
    "actors": {"actors": {"count": 1, "n_buffer": 10}},
    "memory": {"agent.memory": {"size": 4, "length": 4, "burn_in": 1}},
}


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "vector"))
def test_it_runs_in_each_layout(layout):
    summary = bj.train(shop(LAYOUTS[layout]), out="run")
    assert summary["opt_steps"] == 60 and np.abs(summary["eval_reward"]).max() < 10


@pytest.mark.parametrize(
    ("agent", "space", "fits"),
    [
        (bj.DQN, spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), True),
        (bj.TD3, spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Box(3, 4, ())), True),
        (bj.SAC, spaces.Discrete(4, start=2), True),
        (bj.SAC, spaces.MultiDiscrete([40, 40]), True),
        (bj.DQN, ORDER, False),
        (bj.TD3, ORDER, False),
    ],
)
def test_other_agents_take_composites_of_their_kind(agent, space, fits):
    spec = Spec(ObservationSpec.of(spaces.Box(-9, 9, (2,))), ActionSpec.of(space))
    if not fits:
        with pytest.raises(bj.ConfigError, match=r"the action space is mixed.*use sac"):
            agent().bind(spec)
        return
    agent, obs, ones = agent(hidden=(4,)).bind(spec), np.ones((3, 2), np.float32), np.ones(3, np.float32)

    @jax.jit
    def learn_and_act():
        state = agent.init(KEY)
        batch = Batch(obs, agent.explore(agent.policy(state), obs, KEY, 0.0), ones, obs, ones, ones)
        return agent.act(agent.policy(agent.update(state, batch, KEY, np.uint32(0), one_device)[0]), obs)

    assert space.contains(jax.tree.map(np.asarray, spec.action.to_env(np.asarray(learn_and_act())[0])))
