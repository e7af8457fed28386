"""Judge policies from logs, and compare with their true values.

cartpole: a poor, a middling and a good policy of one run, on a table of their noisy episodes, with propensities.
sepsis: six policies of graded quality on ICU-Sepsis (package icu-sepsis), from 20,000 logged episodes.
coverage: how many of the intervals from 100 logs of a small MDP hold the truth.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from harness import describe_machine, print_machine, print_table
from scipy.stats import spearmanr

import border_jax as bj
from border_jax.judging.estimates.estimate import Judge, difference, estimate, fitted_interval, weighted_figures
from border_jax.judging.estimates.log import log_for
from border_jax.training.compilation_cache import cache_compilations

ROLES = {"actions": "action", "rewards": "reward", "episode": "episode", "propensity": "chance"}
ROLES |= {"terminals": "terminated", "timeouts": "truncated"}


def play(env, chances, describe, episodes: range, rng) -> pd.DataFrame:
    """`chances(observation)` is the probability of each action, and `describe(observation, info)` a row's features."""
    rows = []
    for episode in episodes:
        (observation, info), ended = env.reset(seed=episode), False
        while not ended:
            action = rng.choice(len(own := chances(observation)), p=own)
            row = describe(observation, info) | {"episode": episode, "action": action, "chance": own[action]}
            observation, reward, terminated, truncated, info = env.step(action)
            rows.append(row | {"reward": reward, "terminated": terminated, "truncated": truncated})
            ended = terminated or truncated
    return pd.DataFrame(rows)


def cloned(table: pd.DataFrame, observations: list[str], folder: Path, gamma: float, **columns) -> bj.Policy:
    """Any policy that reads this table. Rules are then judged against it."""
    table.to_parquet(path := folder / "first.parquet")
    dataset = {"path": str(path), "columns": ROLES | columns | {"observations": observations}}
    config = {"dataset": dataset, "agent": {"name": "bc", "gamma": gamma}, "trainer": {"max_opts": 200}}
    bj.train(config, out=folder / "clone")
    return bj.load_policy(folder / "clone")


def judged(policy: bj.Policy, table: pd.DataFrame, rules: dict, folder: Path, seed: int) -> dict:
    table.to_parquet(path := folder / "log.parquet")
    return estimate(policy, log_for(policy, path), list(rules.items()), seed)


def shown(entry: dict | None, key: str) -> str:
    if not entry or entry[key] is None:
        return "none"
    return f"{entry[key]:.1f} ({entry['interval'][0]:.1f} to {entry['interval'][1]:.1f})"


def cartpole(seed: int, folder: Path) -> None:
    env, rng, names = gym.make("CartPole-v1"), np.random.default_rng(seed), ["x", "speed", "angle", "spin"]
    saving = {"save_interval": 1_000, "keep_checkpoints": 15, "max_opts": 15_000, "eval_episodes": 0}
    bj.train("dqn_cartpole", {"seed": seed, "trainer": saving}, out=folder / "run")
    policies = [bj.load_policy(folder / "run", 1_000 * number) for number in range(1, 16)]

    def table(policy, noise, episodes):
        def chances(observation):
            return noise / 2 + (1 - noise) * (np.arange(2) == policy(observation))

        return play(env, chances, lambda x, info: dict(zip(names, x, strict=True)), episodes, rng)

    def truth(policy, episodes):
        return ((1 - 0.99 ** table(policy, 0, episodes).groupby("episode").size()) / 0.01).mean()

    rough = np.array([truth(policy, range(10)) for policy in policies])
    places = rough.argmin(), np.abs(rough - (rough.min() + rough.max()) / 2).argmin(), rough.argmax()
    chosen = dict(zip(("poor", "middling", "good"), (policies[at] for at in places), strict=True))
    log = pd.concat(table(own, 0.3, range(60 * at, 60 * at + 60)) for at, own in enumerate(chosen.values()))

    reader, rows = cloned(log, names, folder, 0.99), []
    rules = {name: lambda row, own=own: own([row[key] for key in names]) for name, own in chosen.items()}
    log.to_parquet(folder / "log.parquet")
    judge = Judge(log_for(reader, folder / "log.parquet"), 0.99, seed)
    valued = {name: judge.value(judge.log.actions_of(rule, seed)) for name, rule in rules.items()}
    for name, own in valued.items():
        lead = difference(own, valued["poor"])
        figures = shown(lead, "difference"), shown(lead.get("weighted"), "difference")
        rows.append([name, f"{truth(chosen[name], range(180)):.1f}", own.value and f"{own.value:.1f}", *figures])
    print_table(["Policy", "True", "Fitted", "Lead over the poor one", "By the propensities"], rows)


def sepsis(seed: int, folder: Path) -> None:
    env, rng = gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2"), np.random.default_rng(seed)
    model = env.unwrapped
    moves, expert, start = model.dynamics["tx_mat"], model.expert_policy, model.dynamics["d_0"]
    rewards, states = (moves * model.dynamics["r_mat"]).sum(-1), np.arange(len(expert))
    values = np.zeros(len(states))
    for _ in range(300):
        values = (worth := rewards + moves @ values).max(-1)
    usual = expert >= 0.05 * expert.max(-1, keepdims=True)  # what clinicians sometimes do there
    best, worst = np.where(usual, worth, -np.inf).argmax(-1), np.where(usual, worth, np.inf).argmin(-1)
    order = rng.random(len(states))
    graded = {share: np.where(order < share, best, worst) for share in np.linspace(0, 1, 6)}

    def truth(actions):
        later = 0.999 * moves[states, actions]
        return start @ np.linalg.solve(np.eye(len(states)) - later, rewards[states, actions])

    def describe(state, info):
        return {"state": state} | {f"x{at}": value for at, value in enumerate(info["state_vector"])}

    log = play(env, lambda state: expert[state] / expert[state].sum(), describe, range(20_000), rng)
    reader = cloned(log, [name for name in log if name[0] == "x"], folder, 0.999)
    rules = {f"{share:.0%} best": lambda row, own=own: own[row["state"]] for share, own in graded.items()}
    found = judged(reader, log, rules, folder, seed)["against"]
    truths, means = list(map(truth, graded.values())), [own["mean"] for own in found]
    print_table(["Policy", "True", "Fitted"], zip(rules, np.round(truths, 3), means, strict=True))
    print("Rank correlation:", "none" if None in means else f"{spearmanr(truths, means).statistic:.2f}")


class Ladder(gym.Env):
    """Four steps on three rungs. Climbing costs, and may fail; each step pays the rung, with noise."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung, self.time = int(self.np_random.integers(3)), 0
        return (self.rung, self.time), {}

    def step(self, action):
        reward = self.rung - 0.5 * action + self.np_random.normal()
        self.rung = min(self.rung + 1, 2) if action and self.np_random.random() < 0.7 else max(self.rung - 1, 0)
        self.time += 1
        return (self.rung, self.time), reward, self.time == 4, False, {}


def ladder_value(act, gamma: float) -> float:
    values = np.zeros(3)
    for time in reversed(range(4)):
        rungs, climbs = np.arange(3), np.array([act({"rung": rung, "time": time}) for rung in range(3)])
        later = 0.7 * climbs * values[[1, 2, 2]] + (1 - 0.7 * climbs) * values[[0, 0, 1]]
        values = rungs - 0.5 * climbs + gamma * later
    return values.mean()


def coverage(seed: int, folder: Path, n_logs: int = 100) -> None:
    rng, rules = np.random.default_rng(seed), (lambda row: int(row["time"] < 3), lambda row: int(row["rung"] == 0))

    def table(number):
        episodes = range(300 * number, 300 * number + 300)
        return play(Ladder(), lambda _: [0.5, 0.5], lambda x, _: {"rung": x[0], "time": x[1]}, episodes, rng)

    reader, (ours, theirs), held = (
        cloned(table(n_logs), ["rung", "time"], folder, 0.9),
        map(ladder_value, rules, [0.9] * 2),
        [],
    )
    for number in range(n_logs):
        table(number).to_parquet(folder / "log.parquet")
        judge = Judge(log_for(reader, folder / "log.parquet"), 0.9, number)
        one, other = (judge.value(judge.log.actions_of(rule, number)) for rule in rules)
        lead = difference(one, other)
        intervals = [fitted_interval(one.value, one.fits), weighted_figures(one.weighted)["interval"]]
        intervals += [lead["interval"], lead["weighted"]["interval"]]
        truths = [ours, ours, ours - theirs, ours - theirs]
        held.append([bool(own) and own[0] <= truth <= own[1] for own, truth in zip(intervals, truths, strict=True)])
    print_table(["Logs", "Fitted", "Weighted", "Fitted, paired", "Weighted, paired"], [[n_logs, *np.sum(held, 0)]])


def main() -> None:
    tasks = {task.__name__: task for task in (cartpole, sepsis, coverage)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(tasks), metavar="TASK")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    cache_compilations()
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            tasks[name](arguments.seed, Path(scratch))
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
