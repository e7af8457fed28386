"""Rules as policies, verdicts, and the report."""

import base64
import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import border_jax as bj
from border_jax.cli import main
from border_jax.config.yaml_io import read_yaml
from tests.support.runs import saved_arrays, slow_but, tiny

MARKUP = "<script>alert(1)</script> $x$"


class Till(gym.Env):
    """Pays for matching a sign, on top of each episode's own luck."""

    observation_space = spaces.Dict({MARKUP: spaces.Box(-1, 1, (1,)), "noise": spaces.Box(0, 1, (1,))})
    action_space = spaces.Discrete(2)

    def __init__(self, pay=1.0, luck=5.0, blind=False):
        self.pay, self.luck, self.blind = pay, luck, blind

    def _look(self):
        self.sign = self.np_random.uniform(-1, 1)
        return {
            MARKUP: np.float32([self.sign]) * (not self.blind),
            "noise": np.float32([self.np_random.random() * (not self.blind)]),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.bonus = 0, self.luck * self.np_random.normal()
        return self._look(), {}

    def step(self, action):
        self.age += 1
        reward = self.pay * (action == (self.sign > 0)) + self.bonus * (self.age == 1)
        return self._look(), reward, self.age == 4, False, {}


def by_sign(observation):
    return observation[MARKUP][0] > 0


def never(observation):
    return 0


def till(steps=60, **kwargs):
    env = {"id": None, "entry_point": f"{__name__}:Till", "kwargs": kwargs}
    agent = {"learning_rate": 0.01, "gamma": 0, "batch_size": 32}
    return tiny(
        overrides={
            "env": env,
            "agent": agent,
            "replay.capacity": 500,
            "trainer": {"max_opts": steps, "warmup_period": 300, "eval_interval": steps // 2},
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    summary = bj.train(
        till(300, luck=0.1), {"eval_env.kwargs": {"luck": 5.0}}, out=(folder := tmp_path_factory.mktemp("run"))
    )
    assert summary["verdict"] == "learned"
    return str(folder)


def test_a_rule_is_compared_on_the_same_episodes(run, capsys):
    assert main(["eval", run, "--json", "--against", f"{__name__}:never", "random", run]) == 0
    found = json.loads(capsys.readouterr().out)
    rule, chance, itself = found["against"]
    assert found["interval"] == pytest.approx(stats.ttest_1samp(found["returns"], 0).confidence_interval())
    assert np.ptp(found["interval"]) > 3 * np.ptp(rule["interval"]) and rule["interval"][0] > 1 < chance["interval"][0]
    assert rule["difference"] == pytest.approx(found["mean"] - rule["mean"]) and itself["interval"] == [0, 0]


def test_a_rule_is_scored_and_recorded():
    env = bj.EnvConfig(entry_point=Till, kwargs={"luck": 0})
    assert bj.Evaluator(env, 3).evaluate(by_sign, 0) == {"eval_reward": 4}
    assert (
        main(["collect", f"{__name__}:Till", "--policy", f"{__name__}:by_sign", "--episodes", "3", "--out", "log.npz"])
        == 0
    )
    log = np.load("log.npz")
    assert log["actions"].tolist() == (log[f"observations/{MARKUP}"][:, 0] > 0).tolist() and log["terminals"].sum() == 3


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda obs: 1 / 0, r"(?s)failed at step 1.*ZeroDivisionError"),
        *((lambda obs, x=x: x, "not in the action space") for x in (2, 0.5, None, np.nan, [0, 1])),
    ],
)
def test_a_bad_rule_gets_a_clear_error(rule, message):
    with pytest.raises(bj.PolicyError, match=message):
        bj.Evaluator(bj.EnvConfig(entry_point=Till), 1).evaluate(rule, 0)


@pytest.mark.parametrize(
    ("kwargs", "cause"), [({"pay": 0, "luck": 0}, "reward never varies"), ({"blind": True}, "blind")]
)
def test_a_run_with_nothing_to_learn_says_so_and_why(kwargs, cause):
    summary = bj.train(till(300, **kwargs), out="run")
    assert summary["verdict"] == "no_better_than_random" and cause in " ".join(summary["verdict_causes"])


class OneArm(Till):
    """The second action always pays, whatever is shown."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + 3 * action, *rest


class Gamble(Till):
    """A match pays 1, but in one step of 300 it costs 2,000. That never happens in an env that is `lucky`."""

    def __init__(self, lucky=False):
        super().__init__(luck=0)
        self.lucky = lucky

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 2_000 * reward * (self.np_random.random() < 1 / 300) * (not self.lucky), *rest


def test_a_policy_that_only_beats_chance_is_no_better_than_the_fixed_action_that_is_named():
    env = {"entry_point": f"{__name__}:OneArm", "names": {"action": ["skip", "pull"]}}
    summary = bj.train(till(300, luck=0.1), {"env": env}, out="run")
    assert summary["verdict"] == "no_better_than_constant" and "action = pull" in summary["verdict_reason"]


def test_a_test_that_met_none_of_the_rare_losses_of_training_cannot_tell():
    config = till(300) | {"env": {"entry_point": f"{__name__}:Gamble"}, "eval_env": {"kwargs": {"lucky": True}}}
    more = {"replay.capacity": 4_000, "trainer.warmup_period": 3_000, "agent.reward_scale": 1}
    summary = bj.train(config, more, out="run")
    assert summary["verdict"] == "unknown" and "none of the rare losses" in summary["verdict_reason"]


def test_values_that_run_away_are_a_verdict_and_the_last_line(capsys):
    Path("run.yaml").write_text(json.dumps(till(300)))
    assert (
        main(
            [
                "train",
                "run.yaml",
                "agent.learning_rate=1e4",
                "agent.activation=tanh",
                "agent.layer_norm=false",
                "--out",
                "run",
            ]
        )
        == 0
    )
    assert capsys.readouterr().out == "diverged\n"


def report(run, *more):
    pytest.importorskip("jinja2")
    assert main(["report", run, *more, "--out", "report.html"]) == 0
    page = Path("report.html").read_text()
    charts = [base64.b64decode(chart).decode() for chart in re.findall(r'base64,([^"]+)', page)]
    return page, " ".join(re.sub("<.*?>", "", re.search(r'(?s)id="verdict".*?>(.*?)</p>', page)[1]).split()), charts


def test_the_report_says_how_good_it_is_and_what_it_does_and_fits_any_screen(run, capsys):
    rivals = ["--against", f"today={__name__}:never", "constant", "random"]
    assert main(["eval", run, "--json", *rivals]) == 0
    found = json.loads(capsys.readouterr().out)
    page, verdict, charts = report(run, "env.names.action=[wait,sell]", "env.names.reward=takings", *rivals)
    lead = found["against"][0]["difference"]
    assert verdict.startswith(f"In takings, the policy is better than today, by {lead:.3g}")
    assert not any("<script" in text for text in [page, *charts])
    moves = next(chart for chart in charts if "share of all changes" in chart)
    assert "&lt;script&gt;" in moves.partition("noise")[0] and sum("takings so far" in chart for chart in charts) == 1
    rules = re.findall(r"is (at most|above) (\S+)</td><td>action = (\w+)", page)
    assert [(side, action) for side, _, action in rules] == [("at most", "wait"), ("above", "sell")]
    assert abs(float(rules[0][1])) < 0.2

    if not (chromium := shutil.which("chromium")):
        pytest.skip("the rest needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        for width in (1280, 360):
            tab, asked = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
            tab.on("request", lambda request, asked=asked: asked.append(request.url))
            tab.goto(Path("report.html").absolute().as_uri())
            tab.click("summary")
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert tab.evaluate("[...document.images].filter(image => image.naturalWidth).length") == len(charts) > 5
            assert all(url.startswith(("file:", "data:")) for url in asked)
        alternatives = tab.evaluate("[...document.images].map(image => image.alt)")
        assert alternatives == tab.locator("figcaption").all_text_contents() and len(set(alternatives)) == len(charts)
        shown = re.findall(r"-?[\d.]+(?:e-\d+)?", " ".join(tab.locator("#comparison td.figure").all_inner_texts()))
        figures = [[found["mean"], own["mean"], own["difference"], *own["interval"]] for own in found["against"]]
        np.testing.assert_allclose(np.float64(shown), np.ravel(figures), rtol=5e-3)


def test_a_policy_is_scored_on_a_changed_env_and_over_a_grid(run, capsys):
    grid = ["--grid", "env.kwargs.pay=[1,10]", "env.max_episode_steps=[2,4]"]
    assert main(["eval", run, "env.kwargs.luck=0", *grid, "--against", "constant", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    cells = {tuple(cell["settings"].values()): cell for cell in found["grid"]}
    assert list(cells) == [(1, 2), (1, 4), (10, 2), (10, 4)] and 3.6 < found["mean"] <= 4
    assert cells[10, 4]["mean"] == pytest.approx(10 * found["mean"]) and 1.7 < cells[1, 2]["mean"] <= 2
    assert cells[10, 4]["against"][0]["mean"] == pytest.approx(20, abs=5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["agent.gamma=0.5"], "is not a key of env"),
        (["env.obs_keys=[noise]"], "but the policy has"),
        (["--grid", "env.kwargs.pay=3"], "should be a list"),
        (["--against", "random", "env.kwargs.pay=3"], "before it"),
        (["env.names.action=[a,b,c]", "--against", "constant"], "has 3 labels"),
    ],
)
def test_a_change_that_cannot_be_scored_is_refused(run, arguments, message, capsys):
    assert main(["eval", run, *arguments]) == 2 and message in capsys.readouterr().err


KINDS = {
    "seeds and images": tiny(
        overrides={"env": {"id": None, "entry_point": "tests.support.envs:Camera"}, "seed": [0, 1]}
    ),
    "masks": tiny(overrides={"env": {"id": "Taxi-v4", "action_mask": "info.action_mask", "max_episode_steps": 9}}),
    "memory and a stack": tiny(
        "td3", {"env.frame_stack": 2, "env.max_episode_steps": 9, "agent.memory": {"size": 4, "length": 4}}
    ),
    "mixed": tiny("sac", {"env": {"id": None, "entry_point": "tests.test_mixed_actions:JaxShop", "backend": "jax"}}),
}


@pytest.mark.parametrize("kind", slow_but(KINDS, "masks"))
def test_there_is_a_report_for_each_kind_of_run(kind):
    bj.train(KINDS[kind], out="run")
    _, verdict, charts = report("run", "--episodes", "4")
    assert "the best fixed action (" in verdict and any("so far" in chart for chart in charts)


@pytest.mark.parametrize("agent", slow_but(["sac", "dqn"], "sac"))
def test_a_run_starts_as_its_clone_acts_and_its_actor_waits_for_the_critic(agent):
    assert (
        main(["collect", f"{__name__}:Till", "--policy", f"{__name__}:by_sign", "--episodes", "50", "--out", "log.npz"])
        == 0
    )
    env, trainer = {"entry_point": f"{__name__}:Till", "kwargs": {"luck": 0}}, {"max_opts": 200, "warmup_period": 20}
    clone = {"name": "bc", "hidden": [8], "learning_rate": 0.03}
    assert (
        bj.train({"env": env, "dataset": "log.npz", "agent": clone, "trainer": trainer}, out="clone")["eval_reward"]
        > 3.6
    )
    online = {
        "env": env,
        "init_from": "clone",
        "agent": {"name": "auto" if agent == "sac" else agent},
        "trainer": trainer | {"max_opts": 20},
    }
    assert bj.train(online, out="run")["eval_reward"] > 3.6
    name = "models.actor.params.output.kernel"
    assert agent == "dqn" or np.array_equal(saved_arrays("run")[name], saved_arrays("clone")[name])
    clones, own = (read_yaml(Path(run, "config.yaml"))["agent"] for run in ("clone", "run"))
    n_rows = len(np.load("log.npz")["rewards"])
    assert clones["weight_decay"] == pytest.approx(120 / (0.03 * 100 * n_rows), rel=0.05) and not own["weight_decay"]
