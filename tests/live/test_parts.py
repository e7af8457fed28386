"""The parts of learning live that need no process: streams, the comparison, probabilities and the log."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import border_jax as bj
from border_jax.datasets import live_log
from border_jax.datasets.dataset import load_dataset
from border_jax.envs.masks import observation_spec
from border_jax.errors import Conflict, LimitReached, UnknownId
from border_jax.judging.live_comparison import Comparison
from border_jax.judging.simple_rules import AtRandom
from border_jax.learner.learner import Learner
from border_jax.live import inputs
from border_jax.live.deciding import Decider, History, Published
from border_jax.live.journal import Journal, create_log
from border_jax.live.streams import Streams
from border_jax.policies.calling import CallablePolicy
from border_jax.spaces import ActionSpec, ObservationSpec, Spec


def spec_of(observations, actions):
    return Spec(ObservationSpec.of(observations), ActionSpec.of(actions))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.randoms(use_true_random=False), st.booleans())
def test_each_transition_is_stored_once_and_follows_its_predecessor_unless_it_is_marked_first(lengths, rng, forces):
    steps = [(episode, step, step == length - 1) for episode, length in enumerate(lengths) for step in range(length)]
    rng.shuffle(steps)
    rows = [
        live_log.Logged(number, episode, step, b"", None, "", None, 1.0, None, b"", None, "end" if ends else None)
        for number, (episode, step, ends) in enumerate(steps)
    ]
    streams, placed = Streams(3, 100), []
    for row in rows:
        placed += streams.add(row)
        placed += streams.force(2) if forces else []
        if rng.random() < 0.2:  # This is a restart.
            stored, waiting = json.loads(json.dumps(streams.state()))
            streams = Streams(3, 100, stored)
            placed += [own for number in waiting for own in streams.add(rows[number])]
    placed += streams.force(0) if forces else []
    assert sorted(own.logged.number for own in placed) == list(range(len(rows)))
    last = {}
    for own in placed:
        follows = last.get(own.stream) == (own.logged.episode, own.logged.step - 1)
        # A step that comes after its gap was passed over always stands alone.
        assert own.first != follows or (own.first and forces)
        last[own.stream] = own.logged.episode, own.logged.step
    if not forces:
        assert sorted(filter(None, (own.episode_return for own in placed))) == sorted(lengths)


def shares(lead, seed, n_episodes=1_500, comparison=None):
    """The share after each episode of ten decisions, whose returns are skewed."""
    rng, comparison, found = np.random.default_rng(seed), comparison or Comparison(), []
    for draw, noise in zip(rng.random(n_episodes), rng.exponential(size=n_episodes), strict=True):
        is_learners = draw < comparison.earned
        comparison.side(is_learners, comparison.earned).add(noise + lead * is_learners, 10, {"wear": 1})
        comparison.conclude({})
        found.append(comparison.earned)
    return found, comparison


def test_the_share_grows_only_with_evidence_and_shrinks_again():
    assert sum(max(shares(0, seed)[0]) > 0.1 for seed in range(100)) <= 5
    grown, comparison = shares(1, seed=0)
    assert sorted(set(grown)) == [0.1, 0.25, 0.5, 0.75, 0.9] and grown == sorted(grown)
    comparison = Comparison.from_json(comparison.as_json())
    assert comparison.surest.interval[0] < 1 < comparison.surest.interval[1]
    assert shares(-1, 1, 400, comparison)[0][-1] == 0.1


def test_the_share_does_not_grow_while_the_learner_is_over_a_limit():
    comparison = Comparison()
    for episode in range(200):
        comparison.side(episode % 2, 0.1).add(episode % 2 + 0.1 * (episode % 3), 100, {"wear": 2})
        comparison.conclude({"wear": 1})
    assert comparison.earned == 0.1 and comparison.surest.interval[0] > 0


@pytest.mark.parametrize(
    ("agent", "actions", "mask", "step"),
    [
        (bj.DQN(hidden=(4,), temperature=0.5, eps_start=0.3), spaces.Discrete(4, start=1), [1, 1, 0, 1], 0),
        (bj.DQN(hidden=(4,), branches=True, eps_start=0.5), spaces.MultiDiscrete([2, 3]), [1, 1, 1, 0, 1], 0),
        (bj.SAC(hidden=(4,)), spaces.Discrete(3), [0, 1, 1], 600),
    ],
    ids=["a softmax", "branches", "sac in a calm stretch"],
)
def test_a_probability_is_how_often_that_action_comes_with_masks_and_a_fallback(agent, actions, mask, step):
    spec = spec_of(spaces.Box(-1, 1, (2,)), actions)
    learner = Learner.of(agent.replace(gamma=0.9, normalize_obs=False), live_log.ready_for_masks(spec))
    published = Published(learner.policy(jax.jit(learner.init)(jax.random.key(0))), 0)
    by_rule = np.array([1, 2]) if actions.shape else 2
    decider = Decider(learner.actor, 0, 0, lambda observation, action_mask: by_rule)
    seen, counts, said = inputs.Observations(spec).read([0.3, -0.8], mask), Counter(), {}
    for number in range(3_000):
        decision, history = decider.decide(published, seen, decider.begin(number, 0.7)._replace(step=step), number)
        counts[str(decision.action)] += 1
        assert said.setdefault(str(decision.action), decision.probability) == pytest.approx(decision.probability)
        assert (history.belief == 1) == (str(decision.action) != str(by_rule))
    assert sum(said.values()) == pytest.approx(1) and len(said) == spec.discrete.n_legal(np.array(mask))
    assert said == pytest.approx({action: count / 3_000 for action, count in counts.items()}, abs=0.03)


def test_a_fallback_may_be_random_or_a_policy_that_finds_its_mask_in_the_observation():
    space = spaces.Dict(level=spaces.Box(0, 1, (1,)), legal=spaces.MultiBinary(4))
    action = ActionSpec.of(spaces.Discrete(4))
    spec = Spec(observation_spec(bj.EnvConfig("Any-v0", action_mask="obs.legal"), space, action), action)
    learner = Learner.of(bj.DQN(hidden=(4,), gamma=0.9, normalize_obs=False), spec)
    state = learner.policy(jax.jit(learner.init)(jax.random.key(0)))
    seen = inputs.Observations(spec).read({"level": [0.5], "legal": [0, 1, 0, 1]}, None)
    for fallback, probability in (
        (AtRandom(spec, np.random.default_rng(0)), 0.5),
        (CallablePolicy(learner, state, 0), 1),
    ):
        decider = Decider(learner.actor, 0, 0, fallback)
        decision, _ = decider.decide(Published(state, 0), seen, decider.begin(1, 0.0), 1)
        assert decision.action in (1, 3) and decision.probability == probability


class Desk:
    """Writes a log as `Live` does, with the observation's number as the action."""

    spec = spec_of(spaces.Dict(level=spaces.Box(0, 9, (1,)), shift=spaces.Discrete(3, start=1)), spaces.Discrete(9))

    def __init__(self):
        if not live_log.is_live("run"):
            create_log(Path("run"), self.spec)
        self.journal = Journal(Path("run"), 1.0, {})

    def seen(self, level):
        return inputs.Observations(self.spec).read({"level": [level], "shift": 2}, None)

    def act(self, level, name=None):
        with self.journal.transaction():
            number = self.journal.next_decision(name)[0]
            decision = bj.Decision(number, level, 0.5, "learner")
            self.journal.add_decision(decision, self.seen(level), name, 1.0, History("learner", 1.0))
        return number

    def __call__(self, method, *arguments):
        with self.journal.transaction():
            return getattr(self.journal, method)(*arguments)


@pytest.fixture
def desk():
    with closing((desk := Desk()).journal):
        yield desk


def test_a_log_is_a_dataset_of_what_was_done_in_the_order_of_its_episodes(desk):
    ids = [desk.act(level, name) for level, name in enumerate(["a", "b", "a", None, "a", "b", "b"])]
    desk("end_episode", "a", None)
    desk("end_episode", "b", desk.seen(8))
    for level in (6, 3, 0, 4, 1, 2):  # Number 5 gets no reward.
        desk("add_reward", ids[level], 10.0 * level, "7" if level == 2 else None, {})
    rows = load_dataset(bj.DatasetConfig("run"), None).transitions()
    assert rows.obs[:, 0].tolist() == [0, 2, 4, 1, 6, 3] and rows.obs[0, 1:].tolist() == [0, 1, 0]
    assert rows.next_obs[:, 0].tolist() == [2, 4, 4, 5, 8, 3] and rows.action.tolist() == [0, 7, 4, 1, 6, 3]
    assert rows.reward.tolist() == [0, 20, 40, 10, 60, 30] and not live_log.has_propensities(Path("run"))
    assert (rows.first.tolist(), rows.terminated.tolist()) == ([1, 0, 0, 1, 1, 1], [0, 0, 1, 0, 0, 1])


def test_the_same_call_counts_once_and_a_contradiction_changes_nothing(desk, monkeypatch):
    number, late, lost = desk.act(1, "a"), desk.act(2), desk.act(3)
    for _ in range(2):
        desk("add_reward", number, 1.0, "1", {"wear": 2.0})
        desk("end_episode", "a", None)
    desk("time_out", np.inf, -1.0)
    desk("add_reward", lost, -1.0, None, {})
    monkeypatch.setattr(inputs, "MOST_OPEN_EPISODES", 0)
    before = desk.journal.counts()
    for error, message, *call in (
        (Conflict, "value: .* 1.0", "add_reward", number, 2.0, None, {"wear": 2.0}),
        (Conflict, "action: ", "add_reward", number, 1.0, "2", {"wear": 2.0}),
        (Conflict, "costs: ", "add_reward", number, 1.0, None, {}),
        (Conflict, "too late", "add_reward", late, 5.0, None, {}),
        (Conflict, "another way", "end_episode", "a", desk.seen(1)),
        (UnknownId, "id: ", "add_reward", 2**70, 1.0, None, {}),
        (UnknownId, "episode: ", "end_episode", "b", None),
        (LimitReached, "end some", "next_decision", "a"),
    ):
        with pytest.raises(error, match=message):
            desk(*call)
    assert desk.journal.counts() == before
    assert [before[key] for key in ("rewarded", "finished", "timed_out", "open_decisions")] == [3, 3, 2, 0]


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"level": [1]}, "has no 'shift'"),
        ({"level": [float("nan")], "shift": 1}, "'level' is NaN"),
        ({"level": ["high"], "shift": 1}, "'level' should hold numbers"),
        ({"level": [1, 2], "shift": 1}, "'level' has shape"),
        ({"level": [1], "shift": 4}, "'shift' is outside"),
        ({"level": [1], "shift": 1.5}, "'shift' has a value"),
        ({"level": [1e30], "shift": 1}, r"level\[0\] reaches"),
        ({"level": [[1], [2]], "shift": [1, 1]}, "not a batch"),
    ],
)
def test_a_bad_observation_is_refused_by_its_field(observation, message):
    with pytest.raises(bj.ConfigError, match=message):
        inputs.Observations(Desk.spec).read(observation, None)
