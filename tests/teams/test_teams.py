"""Several agents that share a policy."""

import json
from pathlib import Path

import numpy as np
import pytest

import border_jax as bj
from border_jax.cli import main
from tests.support.runs import logged, saved_arrays, slow_but, tiny, train_in_two_parts

pytest.importorskip("pettingzoo")
ENVS = "tests.support.team_envs"
SPREAD = {"env": {"id": "mpe/simple_spread-v4", "backend": "pettingzoo"}}


def own(name, **keys):
    return {"env": {"id": None, "entry_point": f"{ENVS}:{name}", **keys}}


def stored_transitions(run):
    arrays = saved_arrays(run)
    return {name.partition(".")[2]: np.squeeze(own) for name, own in arrays.items() if name.startswith("transitions.")}


@pytest.mark.parametrize("name", ["Shifts", "shifts_in_turns"])
def test_each_agent_gets_its_own_rewards_though_they_come_and_go(name):
    summary = bj.train(tiny("dqn", own(name)), out="run")
    assert summary["best_eval_reward"] == pytest.approx(((1 + 2) + (500 + 15) + (400 + 9)) / 3)
    stored = {name: own[:60] for name, own in stored_transitions("run").items()}
    seen, after = stored["obs/observation"], stored["next_obs/observation"]
    assert len(np.unique(seen, axis=0)) == 2 + 5 + 2 and np.array_equal(after, seen + np.array([0, 1]))
    assert np.array_equal(stored["reward"], after @ [100, 1])
    assert np.array_equal(stored["terminated"], (after == [0, 2]).all(1))
    assert np.array_equal(stored["obs/agent"].argmax(1), seen[:, 0])
    goes_on = ~stored["first"][1:]  # Returns over several steps must stay with one agent.
    assert goes_on.mean() > 0.5 and np.array_equal(seen[1:][goes_on], after[:-1][goes_on])


@pytest.mark.parametrize("continuous", slow_but([False, True], False))
def test_agents_that_are_alike_take_different_roles_also_when_exported(continuous):
    settings = {"env.kwargs.continuous": continuous, "trainer.max_env_steps": 3_000, "agent.hidden": [16]}
    assert bj.train(f"{ENVS}:Doors", settings, out="run")["verdict"] == "learned"
    policy, seen, names = bj.load_policy("run"), np.zeros((2, 1), np.float32), ["one", "other"]
    actions = np.ravel([policy(seen[0], agent=name) for name in names])
    assert (actions > 0).sum() == 1 and np.ravel(policy(seen, agent=names)) == pytest.approx(actions)
    with pytest.raises(bj.ConfigError, match="tells one, other apart"):
        policy(seen[0])
    with pytest.raises(bj.ConfigError, match="did you mean 'other'"):
        policy(seen[0], agent="othr")

    runtime = pytest.importorskip("onnxruntime")
    policy.export("policy.onnx")
    feed = {"observation": seen, "agent": np.array(names, object)}
    assert np.ravel(runtime.InferenceSession("policy.onnx").run(None, feed)[0]) == pytest.approx(actions, abs=1e-5)
    with pytest.raises(bj.ConfigError, match=r"not several agents; export to FILE\.onnx"):
        policy.export("policy.npz")


def test_each_agent_has_a_memory_of_its_own():
    memory = {"size": 16, "length": 3, "burn_in": 0}
    settings = {"trainer.max_env_steps": 4_000, "agent": {"hidden": [16], "memory": memory, "batch_size": 32}}
    assert bj.train(f"{ENVS}:Passwords", settings, out="run")["best_eval_reward"] == 1
    policy = bj.load_policy("run")
    for bit in (0, 1):
        memory = None
        for shown in ((1 + bit) / 2, 0, 0):
            action, memory = policy.step([shown], memory, agent="other")
        assert action == bit


def test_one_learner_adapts_to_the_rule_that_plays_the_other():
    keys = {"learners": "one", "opponent": f"{ENVS}:second_door", "kwargs": {"unlike": True}}
    bj.train(tiny("dqn", own("Doors", **keys) | {"trainer.max_opts": 200, "agent.learning_rate": 0.01}), out="run")
    assert bj.load_policy("run", "last")([0.0]) == 0


def test_opponents_keep_to_a_named_mask_and_a_total_is_the_mean_of_those_that_took_part():
    keys = {"learners": ["one", "absent"], "action_mask": "info.open", "info_totals": ["wear"]}
    bj.train(tiny("dqn", own("OneOpenDoor", **keys)), out="run")
    assert {value for _, value in logged("run", "eval_total_wear")} == {6}


RESUMED = {
    "several envs": ("dqn", SPREAD | {"env.num_envs": 2}),
    "memory and seeds": (
        "dqn",
        own("Shifts") | {"seed": [0, 1], "agent.memory": {"size": 4, "length": 3, "burn_in": 1}},
    ),
    "continuous": ("sac", SPREAD | {"env.kwargs": {"continuous_actions": True}}),
    "a constraint": ("dqn", own("shifts_in_turns") | {"constraints.wear": 1}),
}


@pytest.mark.parametrize("kind", slow_but(RESUMED, "several envs"))
def test_a_team_resumes_exactly(kind):
    train_in_two_parts(tiny(*RESUMED[kind]))


@pytest.mark.slow
def test_it_combines_with_actors(capsys):
    bj.train(tiny("dqn", own("Shifts") | {"actors": {"count": 1, "n_buffer": 10}}), out="run")
    assert main(["eval", "run", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == pytest.approx([309, 309])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (own("Doors", kwargs={"unlike": True}), r"need the same spaces.*env\.learners=\[one\]"),
        (own("Doors", learners=["onee"]), "did you mean 'one'"),
        (own("Doors", opponent="random"), "nobody to play"),
        (own("Doors", learners="one", opponent="nowhere"), "nowhere"),
        (own("Doors", frame_stack=2), "use agent.memory"),
        ({"env.learners": ["one"]}, "only to a PettingZoo env"),
        ({"env": {"id": "classic/tictactoe-v9", "backend": "pettingzoo"}}, "tictactoe"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_written(overrides, message):
    with pytest.raises(bj.ConfigError, match=message):
        bj.train(tiny("dqn", overrides), out="run")
    assert not Path("run").exists()
