import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.envs.host_episodes import HostEpisodes
from border_jax.envs.single import make_single_env
from tests.support.envs import Counter, JaxCounter, Random, jax_steps, probe_spec


def test_id_kwargs_and_wrappers_in_order():
    wrappers = [
        {"target": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": -0.001, "max_reward": 0}},
        "gymnasium.wrappers:TimeAwareObservation",
    ]
    config = bj.EnvConfig("pendulum-V1", kwargs={"g": 3}, wrappers=wrappers)
    env = make_single_env(config)
    env.reset(seed=0)
    obs, reward, *_ = env.step(np.zeros(1, np.float32))
    assert (env.unwrapped.g, reward, obs[-1]) == (3, -0.001, 1)
    assert isinstance(env, gym.wrappers.TimeAwareObservation) and probe_spec(config).observation.zeros().shape == (4,)


def test_entry_point_and_module_id_name_a_users_env(tmp_path, monkeypatch):
    (tmp_path / "registers_counter.py").write_text(
        "import gymnasium\ngymnasium.register('TestCounter-v0', 'tests.support.envs:Counter')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in ({"id": "registers_counter:TestCounter-v0"}, {"entry_point": "tests.support.envs:Counter"}):
        env = make_single_env(bj.EnvConfig(**name, kwargs={"size": 5}))
        assert isinstance(env.unwrapped, Counter) and env.observation_space.shape == (5,)


@pytest.mark.parametrize(("limit", "length"), [(None, 200), (7, 7), (300, 300)])
def test_max_episode_steps_replaces_the_registered_limit_on_both_backends(limit, length):
    config = bj.EnvConfig("Pendulum-v1", max_episode_steps=limit)
    spec = probe_spec(config)
    envs = HostEpisodes(config, spec, 1)
    envs.begin([0], [(0,)], [0])
    while not (outcome := envs.step([0], [spec.action.zeros()])[0]).summary:
        pass
    assert (outcome.summary[2], outcome.terminated) == (length, False)

    config = config.replace(backend="jax")
    _, steps = jax.jit(jax_steps(config))(jnp.zeros((301, 1)))
    assert np.flatnonzero(steps.first)[1] == length and not steps.terminated.any()


def spaced(observation_space=spaces.Discrete(2), action_space=spaces.Discrete(2)):  # noqa: B008
    return {"entry_point": lambda: Random(observation_space, action_space)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "CartPol-v1"}, "id: cannot make 'CartPol-v1'.*CartPole"),
        ({"id": "Acrobot-v1", "backend": "jax"}, "id: backend jax has no 'Acrobot-v1'"),
        ({"id": "CartPole-v1", "kwargs": {"colour": 1}}, "kwargs: CartPole-v1 refuses.*colour"),
        ({"id": "CartPole-v1", "backend": "jax", "kwargs": {"colour": 1}}, "kwargs: CartPole-v1 refuses.*colour"),
        ({"entry_point": Counter, "kwargs": {"colour": 1}}, "Counter.*colour"),
        ({"entry_point": "nowhere:Env"}, "entry_point: cannot import 'nowhere:Env'.*PYTHONPATH"),
        ({"entry_point": "envs/my.py"}, "entry_point: cannot import .*package.module:name"),
        ({"entry_point": JaxCounter}, "entry_point: .*use backend jax"),
        ({"entry_point": Counter, "backend": "jax"}, "backend: Counter is not a JAX env"),
        ({"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:Nope"]}, "wrappers.0: cannot import"),
        ({"id": "CartPole-v1", "wrappers": [lambda env: None]}, "wrappers.0: should return an env"),
        ({"id": "CartPole-v1", "wrappers": [None]}, "wrappers.0: should be"),
        ({"id": "CartPole-v1", "obs_keys": ["x"]}, "obs_keys: needs a Dict"),
        (spaced(spaces.Dict(goal=spaces.Discrete(2))) | {"obs_keys": ["gaol"]}, "obs_keys: .*did you mean 'goal'"),
        (spaced(spaces.Dict(a=spaces.Tuple([spaces.Text(3)]))), "observation space Text at 'a/0' is not supported"),
        (spaced(spaces.Sequence(spaces.Discrete(2))), "observation space Sequence is not supported"),
        (spaced(spaces.Dict()), "observation is empty"),
        (spaced(action_space=spaces.Tuple([spaces.Text(2)])), "at '0', the action space Text is not supported"),
        (spaced(spaces.Dict({1: spaces.Discrete(2), "a": spaces.Discrete(2)})), "keys .* should be all text"),
        ({"entry_point": lambda: gym.make_vec("CartPole-v1", 2)}, "entry_point: .*use backend: vector"),
        ({"entry_point": lambda num_envs: Counter(), "backend": "vector"}, "entry_point: .*returned no VectorEnv"),
        ({"entry_point": lambda num_envs: gym.make_vec("CartPole-v1", 2), "backend": "vector"}, "made 2 envs for"),
        ({"id": "CartPole-v1", "action_mask": "mask"}, r"action_mask: should be obs.KEY, info.KEY or METHOD\(\)"),
        ({"id": "CartPole-v1", "action_mask": "legal()"}, "action_mask: CartPole-v1 has no method legal"),
        ({"id": "Pendulum-v1", "action_mask": "info.mask"}, "action_mask: needs discrete actions"),
        (spaced(spaces.Dict(m=spaces.MultiBinary(9))) | {"action_mask": "obs.m"}, r"action_mask: has 9 entries"),
        ({"id": "CartPole-v1", "backend": "jax", "step_timeout": 1}, "step_timeout: applies to envs on the host"),
        (spaced(action_space=spaces.Box(0, np.inf, (1,))), "infinite bounds"),
    ],
)
def test_bad_envs_are_refused_by_name(settings, message):
    with pytest.raises(bj.ConfigError, match=message):
        probe_spec(bj.EnvConfig(**settings))


def test_a_missing_info_key_lists_those_there_are():
    config = bj.EnvConfig(entry_point=Counter, info_keys=["is_success"], max_episode_steps=1)
    envs = HostEpisodes(config, probe_spec(config), 1)
    envs.begin([0], [(0,)], [0])
    with pytest.raises(bj.EnvError, match=r"info_keys names 'is_success'.*count"):
        envs.step([0], [np.int32(0)])


def trace(change):
    class Changed(JaxCounter):
        def reset(self, key):
            obs, _ = super().reset(key)
            return {"obs": obs, "position": 0, "key": key}, obs

        def step(self, key, state, action):
            _, obs, *rest = super().step(key, state["obs"], action)
            return *change(state, obs), *rest

    config = bj.EnvConfig(entry_point=Changed, backend="jax")
    return jax.eval_shape(jax_steps(config), jnp.zeros(1, int))


def test_a_jax_env_may_give_lists_no_info_and_parts_that_obs_keys_leaves_out():
    class Wordy:
        observation_space, action_space = spaces.Dict(x=spaces.Box(0, 9, (2,)), goal=spaces.Text(9)), spaces.Discrete(2)

        def reset(self, key):
            return 0, {"x": [1.0, 2.0], "goal": "go"}

        def step(self, key, state, action):
            return *self.reset(key), 0, False, False, None

    _, steps = jax_steps(bj.EnvConfig(entry_point=Wordy, backend="jax", obs_keys=["x"]))(jnp.zeros(1, int))
    assert steps.next_obs.tolist() == [[1, 2]]


def test_a_jax_envs_state_may_hold_keys_and_python_numbers():
    episode, _ = trace(lambda state, obs: (state | {"position": 1}, obs))
    assert episode.env_state["position"].dtype == np.int32 and not episode.env_state["position"].weak_type


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state, obs: (state, obs[:2]), r"shape \(2,\), but its space has \(3,\)"),
        (lambda state, obs: (state, obs[None]), r"shape \(1, 3\), but its space has \(3,\)"),
        (lambda state, obs: (state | {"position": 0.5}, obs), r"state\['position'\] is int32\[\] after reset"),
        (lambda state, obs: (state, obs if obs[0] else -obs), "TracerBoolConversionError"),
    ],
)
def test_a_faulty_jax_env_is_named(change, message):
    with pytest.raises(bj.EnvError, match=f"(?s)Changed failed in step.*{message}"):
        trace(change)
