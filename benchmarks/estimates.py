"""Judge policies from logs, and compare with their true values.

cartpole: a poor, a middling and a good policy of one run, on a table of their noisy episodes, with propensities.
sepsis: six policies of graded quality on ICU-Sepsis (package icu-sepsis), from 20,000 logged episodes.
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
from border_jax.judging.estimates.estimate import Judge, difference, interval_of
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
    log.to_parquet(folder / "log.parquet")
    judge = Judge(log_for(reader, folder / "log.parquet"), 0.999, seed)
    found = [judge.value(judge.log.actions_of(rule, seed)) for rule in rules.values()]
    truths, means = list(map(truth, graded.values())), [own.value for own in found]
    rows = zip(rules, np.round(truths, 3), means, map(interval_of, found), strict=True)
    print_table(["Policy", "True", "Fitted", "Interval"], rows)
    print("Rank correlation:", "none" if None in means else f"{spearmanr(truths, means).statistic:.2f}")


def main() -> None:
    tasks = {task.__name__: task for task in (cartpole, sepsis)}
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
