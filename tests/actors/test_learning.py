"""What reaches the learner from its actors, and what reaches them from it."""

import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import border_jax as bj
from border_jax.core.types import UpdateInfo
from tests.support.actor_envs import EPISODE_LENGTH, Numbered, read_notes
from tests.support.runs import logged, saved_arrays, tiny

ACTORS, ENVS, BLOCK, QUEUE, SYNC = 2, 2, 10, 2, 7


@dataclass(frozen=True, kw_only=True)
class Counting(bj.Agent):
    """Its action is the number of updates that its policy has had, in thousandths."""

    def init(self, key):
        return jnp.zeros(())

    def policy(self, state):
        return state

    def act(self, policy, obs):
        return jnp.full((len(obs), 1), policy / 1000)

    def update(self, state, batch, key, step, reduce):
        return state + 1, UpdateInfo({"updates": state + 1})


class Flushes(bj.MemoryRecorder):
    def __init__(self):
        super().__init__()
        self.last_step, self.flushed_at = 0, set()

    def store(self, step, record):
        super().store(step, record)
        self.last_step = step

    def flush(self):
        self.flushed_at.add(self.last_step)


def by_env(arrays, name):
    envs = len(arrays["state.replay.size"])
    return [arrays[name][env_index::envs] for env_index in range(envs)]


def envs_of(rows, sizes, width=4):
    """The observations, actions, successors and `first` flags of each env that has any, before it wraps."""
    by_env = rows.reshape(len(sizes), -1, sizes.shape[1], rows.shape[-1]).swapaxes(1, 2)  # of each device
    filled = [env_index[:size] for env_index, size in zip(np.concatenate(by_env), sizes.ravel(), strict=True)]
    return [
        SimpleNamespace(obs=x[:, :width], action=x[:, width], next_obs=x[:, width + 2 : -2], first=x[:, -1] > 0)
        for x in filled
        if len(x)
    ]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A run from Python, with an env that only cloudpickle can carry, and its learner on two devices."""
    folder = tmp_path_factory.mktemp("live")

    def make_env():
        env = Numbered(notes=folder, seconds=0.004, together=ACTORS)
        env.action_space = type(env.observation_space)(-1, 1, (1,))
        return env

    config = bj.AsyncTrainerConfig(
        max_opts=400,
        opt_interval=3,
        warmup_period=100,
        sync_interval=SYNC,
        eval_interval=110,
        eval_episodes=1,
        record_agent_info_interval=30,
        record_compute_cost_interval=90,
        flush_record_interval=120,
        save_interval=150,
        model_dir=folder / "run",
    )
    trainer = bj.AsyncTrainer.build(
        config,
        bj.EnvConfig(entry_point=make_env, num_envs=ENVS),
        replay_buffer_config=bj.ReplayBufferConfig(capacity=4000),
        actor_manager_config=bj.ActorManagerConfig(count=ACTORS, n_buffer=BLOCK, queue_size=QUEUE),
        devices=2,
    )
    recorder = Flushes()
    state = jax.device_get(trainer.train(Counting(batch_size=8, reward_scale=1, max_hold=1), recorder))
    envs = envs_of(state.replay.ring.rows[0], state.replay.ring.size)
    return SimpleNamespace(state=state, envs=envs, recorder=recorder, notes=read_notes(folder), run=folder / "run")


def steps_of(live, name):
    return [step for step, _ in live.recorder.series(name)]


def test_no_transition_is_lost_doubled_or_reordered_within_an_env(live):
    for env_index in live.envs:
        count = np.arange(len(env_index.obs))
        assert len(np.unique(env_index.obs[:, :2], axis=0)) == 1  # one env of one process
        assert env_index.obs[:, 2].tolist() == count.tolist()
        assert (env_index.next_obs - env_index.obs).tolist() == [[0, 0, 1, 1]] * len(count)
        assert env_index.first.tolist() == (count % EPISODE_LENGTH == 0).tolist()
    assert len({tuple(env_index.obs[0, :2]) for env_index in live.envs}) == len(live.envs) == ACTORS * ENVS


def test_the_ratio_of_updates_to_data_is_the_synchronous_one(live):
    def synchronous(opt_steps):
        return ENVS * -(-(102 + (opt_steps - 1) * 3) // ENVS)

    recorded = live.recorder.series("env_steps")
    assert recorded and all(env_steps == synchronous(step) for step, env_steps in recorded)
    assert sum(len(env_index.obs) for env_index in live.envs) == synchronous(400)


def test_actors_run_ahead_by_no_more_than_their_queue(live):
    ahead = sum(note["steps"] for note in live.notes) - sum(len(env_index.obs) for env_index in live.envs)
    assert 0 <= ahead <= (ACTORS * (QUEUE + 1) + 1) * BLOCK


def test_each_interval_acts_at_its_exact_step(live):
    assert steps_of(live, "eval_reward") == [110, 220, 330, 400]
    assert steps_of(live, "updates") == [*range(30, 400, 30), 400]
    assert steps_of(live, "opt_steps_per_sec") == [90, 180, 270, 360, 400]
    assert sorted(int(path.name) for path in live.run.glob("checkpoints/*")) == [150, 300, 400]
    assert live.recorder.flushed_at - {0} == {120, 240, 360, 150, 300, 400}


def test_actors_take_ever_newer_policies_from_multiples_of_the_sync_interval(live):
    # Even one actor alone has ended warm-up by then.
    versions = [np.round(1000 * env_index.action[100 // ENVS :]).astype(int) for env_index in live.envs]
    assert all((np.diff(seen) >= 0).all() and (seen % SYNC == 0).all() for seen in versions)
    assert np.concatenate(versions).max() >= 350


def test_warm_up_is_random(live):
    assert len(np.unique(np.concatenate([env_index.action[:5] for env_index in live.envs]))) > 5 * ENVS


def test_episodes_rates_and_policy_lag_are_recorded(live):
    assert {value for _, value in live.recorder.series("episode_return")} == {EPISODE_LENGTH}
    total, *own = (np.array(live.recorder.series(f"{who}samples_per_sec")) for who in ("", "actor_0/", "actor_1/"))
    assert (total[:, 1] > 0).all() and np.allclose(total[:, 1], sum(own)[:, 1])
    lags = [lag for _, lag in live.recorder.series("policy_lag")]
    assert lags and all(0 <= lag < 100 for lag in lags)


def test_actors_are_spawned_on_the_cpu_with_seeds_of_their_own_and_close_their_envs(live):
    assert len(live.notes) == ACTORS * ENVS
    assert {(note["start_method"], note["platforms"], note["closed"]) for note in live.notes} == {
        ("spawn", "cpu", True)
    }
    seeds = [seed for note in live.notes for seed in note["seeds"]]
    assert len(set(seeds)) == len(seeds)


def test_the_policy_of_a_live_agent_loads_with_that_agent(live):
    policy = bj.load_policy(live.run, "last", agent=Counting(batch_size=8))
    assert policy(np.zeros(4)) == pytest.approx([0.4])


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """DQN with every replay option, stopped once. Actor 0 is greedy, and actor 1 acts at random."""
    run = tmp_path_factory.mktemp("resumed")
    config = tiny(
        "dqn",
        {
            "env": {"id": None, "entry_point": "tests.support.actor_envs:Numbered", "frame_stack": 2},
            "env.kwargs": {"seconds": 0.002, "together": 2, "notes": str(tmp_path_factory.mktemp("notes"))},
            "agent": {"normalize_obs": True, "final_step": 1, "await_reward": False, "learning_rate": 1e-9},
            "replay": {"capacity": 4000, "n_step": 3, "per_config": {}},
            "actors": {"count": 2, "n_buffer": 10, "eps_final": [0, 1]},
            "trainer": {"record_interval": 100, "eval_interval": None},
        },
    )
    bj.train(config, {"trainer.max_opts": 500}, out=run)
    before = saved_arrays(run)
    summary = bj.train(config, {"trainer.max_opts": 600}, out=run)
    return SimpleNamespace(run=run, before=before, after=saved_arrays(run), summary=summary)


def test_a_run_resumes_with_its_replay_and_new_episodes(resumed):
    before, after = resumed.before, resumed.after
    assert (resumed.summary["env_steps"], resumed.summary["exact"]) == (619, False)
    assert after["state.replay.size"].sum() == 619
    for env_index, size in enumerate(before["state.replay.size"]):
        for name in ("transitions.action", "transitions.reward", "transitions.successor"):
            assert np.array_equal(by_env(after, name)[env_index][:size], by_env(before, name)[env_index][:size])
        assert after["state.replay.size"][env_index] == size or by_env(after, "transitions.first")[env_index][size]
    assert [step for step, _ in logged(resumed.run, "loss_critic")] == list(range(100, 601, 100))


def test_frames_priorities_and_the_normaliser_follow_the_actors_data(resumed):
    arrays = resumed.before
    env_index = arrays["state.replay.size"].argmax()
    frames = by_env(arrays, "frames.obs")[env_index][: 3 * (EPISODE_LENGTH + 1)]
    assert frames[:, 3].tolist() == list(range(EPISODE_LENGTH + 1)) * 3
    priorities = arrays["priorities.priority"]
    assert np.count_nonzero(priorities) == 519 and len(np.unique(priorities)) > 5
    assert arrays["normalizer.mean"][-1] == pytest.approx((EPISODE_LENGTH - 1) / 2, abs=1)


def test_each_actor_has_its_own_epsilon(resumed):
    assert {value for _, value in logged(resumed.run, "actor_0/epsilon")} == {0}
    assert {value for _, value in logged(resumed.run, "actor_1/epsilon")} == {1}
    rows, sizes = by_env(resumed.before, "transitions.action"), resumed.before["state.replay.size"]
    # A greedy policy that does not learn repeats its action of the episode before, but for a drift.
    actions = [env_index[20:size] for env_index, size in zip(rows, sizes, strict=True)]
    changes = [np.mean(each[EPISODE_LENGTH:] != each[:-EPISODE_LENGTH]) for each in actions]
    assert changes[0] < 0.2 < 0.3 < changes[1]


@pytest.mark.parametrize(
    ("budget", "count", "limit"), [("max_opts", "opt_steps", 300), ("max_env_steps", "env_steps", 45)]
)
def test_a_free_running_learner_does_not_wait_for_slow_actors(budget, count, limit):
    config = tiny(
        "dqn",
        {
            "env": {"id": None, "entry_point": "tests.support.actor_envs:Numbered", "kwargs": {"seconds": 0.05}},
            "agent.normalize_obs": True,
            "actors": {"count": 1, "n_buffer": 10, "free_running": True},
            "trainer": {"opt_interval": 20, "eval_interval": None, "record_interval": 100},
        },
    )
    summary = bj.train(config, {f"trainer.{budget}": limit}, out="run")
    assert summary[count] == limit
    assert summary["opt_steps"] > summary["env_steps"] / 20 + 1
    recorded = logged("run", "env_steps")
    assert all(a[1] <= b[1] and a[0] % 100 == 0 for a, b in pairwise(recorded)) and recorded[0][1] >= 20


@pytest.mark.slow
def test_the_example_trains_with_an_env_class_of_its_own_script():
    example = Path(__file__).parents[2] / "examples/async_actors.py"
    output = subprocess.check_output([sys.executable, example, "--steps", "5", "--actors", "1"], text=True)
    assert output.startswith("step 5: return ")
