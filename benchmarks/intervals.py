"""Count how often the intervals from a log hold the truth, on random MDPs whose values follow from linear algebra.

A state's features say little about its rewards, so a network does not fit them without bias. Each log judges the
log's usual action, its rarest one, and the difference of the two. Only the weighted intervals use the propensities.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, print_machine, print_table

import border_jax as bj
from border_jax.config.data import ColumnsConfig
from border_jax.datasets.dataset import load_dataset
from border_jax.judging.estimates.estimate import Judge, difference, interval_of, weighted_figures
from border_jax.judging.estimates.log import read_log
from border_jax.judging.simple_rules import SimpleRule
from border_jax.training.compilation_cache import cache_compilations

N_STATES, N_ROWS, GAMMA, PROPENSITIES = 60, 3_000, 0.9, (0.65, 0.25, 0.1)
FEATURES = ["a", "b", "c", "d"]
# Each kind of log has the probability that a step ends its episode, and a time limit.
KINDS = {"rows": (1, 1), "ends": (0.2, N_ROWS), "timeouts": (0, 25), "series": (0, N_ROWS)}


class World:
    def __init__(self, rng, end_rate):
        self.features, self.end_rate = np.float32(rng.normal(size=(N_STATES, len(FEATURES)))), end_rate
        self.rewards = 1 + 0.5 * rng.normal(size=(N_STATES, 3))
        self.moves = rng.dirichlet(np.full(N_STATES, 0.1), (N_STATES, 3))
        self.ranked = np.argsort(self.features @ rng.normal(size=(len(FEATURES), 3)))  # The usual action is first.
        self.chances = np.array(PROPENSITIES)[np.argsort(self.ranked)]
        # Episodes start where the log spends its time, as the blocks of a series do.
        self.start = np.linalg.matrix_power((self.chances[..., None] * self.moves).sum(1), 200)[0]

    def value(self, actions):
        states = np.arange(N_STATES)
        later = GAMMA * (1 - self.end_rate) * self.moves[states, actions]
        return self.start @ np.linalg.solve(np.eye(N_STATES) - later, self.rewards[states, actions])

    def log(self, rng, limit):
        def draw(chances):
            return min(np.searchsorted(chances.cumsum(), rng.random()), len(chances) - 1)

        rows, episode, length, state = [], 0, 0, draw(self.start)
        for _ in range(N_ROWS):
            action, ends, length = draw(self.chances[state]), rng.random() < self.end_rate, length + 1
            after, reward = draw(self.moves[state, action]), self.rewards[state, action] + rng.normal()
            rows.append([*self.features[[state, after]].ravel(), action, self.chances[state, action], reward, episode])
            rows[-1].append(ends)
            starts_anew = ends or length == limit
            episode, length, state = (episode + 1, 0, draw(self.start)) if starts_anew else (episode, length, after)
        roles = ["action", "propensity", "reward", "episode", "ends"]
        return pd.DataFrame(rows, columns=[*FEATURES, *(f"next_{name}" for name in FEATURES), *roles])


@dataclass(frozen=True, eq=False)
class ByState(SimpleRule):
    world: World
    choices: np.ndarray

    def wanted(self, obs):
        return self.choices[np.abs(obs[:, None] - self.world.features).sum(-1).argmin(-1)]


def holds(kind: str, seed: int, path: Path) -> list[bool | None]:
    """Return whether each of one log's intervals holds the truth, or None where none is given."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    world = World(rng, KINDS[kind][0])
    world.log(rng, KINDS[kind][1]).to_parquet(path)
    roles = {"episode": "episode", "terminals": "ends", "propensity": "propensity"}
    columns = ColumnsConfig(FEATURES, "action", "reward", next_observations=[f"next_{x}" for x in FEATURES], **roles)
    config = bj.DatasetConfig(str(path), columns=columns)
    log = read_log(config, load_dataset(config, None).spec, {})
    judge, policies = Judge(log, GAMMA, seed), (world.ranked[:, 0], world.ranked[:, -1])
    near, far = (judge.value(log.actions_of(ByState(log.dataset.spec, world, own), seed)) for own in policies)
    lead, truths = difference(near, far), list(map(world.value, policies))
    intervals = [interval_of(near), interval_of(far), lead["interval"]]
    intervals += [weighted_figures(own.weighted)["interval"] for own in (near, far)]
    intervals += [lead.get("weighted", {}).get("interval")]
    pairs = zip(intervals, 2 * [*truths, truths[0] - truths[1]], strict=True)
    return [own and bool(own[0] <= truth <= own[1]) for own, truth in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=100, help="of the first log")
    arguments, rows = parser.parse_args(), []
    cache_compilations()
    for kind in arguments.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            seeds = range(arguments.seed, arguments.seed + arguments.logs)
            found = [holds(kind, seed, Path(scratch, "log.parquet")) for seed in seeds]
        counts = ((own.count(True), len(own) - own.count(None)) for own in zip(*found, strict=True))
        rows.append([kind, *(f"{right} of {given}" for right, given in counts)])
    print_table(["Log", "Near", "Far", "Lead", "Weighted: near", "Far", "Lead"], rows)
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
