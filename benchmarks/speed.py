"""Measure steady optimization steps per second, beside Stable-Baselines3, SBX, Rejax, RLtools and Ajax.

Every side takes its settings from the same file in workloads/. Run with nothing else on the machine.
Ajax needs Python 3.12.
"""

import argparse
import math
import statistics
import sys
from dataclasses import dataclass

import yaml
from harness import BENCHMARKS, OURS, Peers, add_comparison_arguments, comparing, jax_device, print_table, train


@dataclass(frozen=True)
class Workload:
    title: str
    peers: tuple[str, ...]


WORKLOADS = {
    "dqn_gymnasium": Workload("DQN, Gymnasium CartPole", ("SB3", "SBX")),
    "dqn_blocks": Workload("DQN, Gymnasium CartPole, 16 updates after each 16 steps", ("SB3",)),
    "dqn_jax": Workload("DQN, JAX CartPole", ("Rejax",)),
    "dqn_jax_16_seeds": Workload("DQN, JAX CartPole, 16 seeds", ("Rejax",)),
    "sac_small": Workload("SAC of 64x64, Gymnasium Pendulum", ("RLtools",)),
    "sac_memory": Workload("SAC with memory, JAX Pendulum", ("Ajax",)),
    "pqn_minatar": Workload("PQN, MinAtar Breakout", ("Ajax",)),
    "sac_gymnasium": Workload("SAC, Gymnasium Pendulum", ("SB3", "SBX")),
    "sac_hindsight": Workload("SAC with hindsight, FetchReach", ("SB3", "SBX")),
    "dqn_pong": Workload("DQN, Pong", ("SB3",)),
    "dqn_interval_4": Workload("DQN, Gymnasium CartPole, `opt_interval` 4", ("SB3", "SBX")),
    "dqn_interval_256": Workload("DQN, Gymnasium CartPole, `opt_interval` 256", ("SB3", "SBX")),
    "dqn_16_envs": Workload("DQN, Gymnasium CartPole, 16 envs", ("SB3", "SBX")),
}


def measure(library: str, config: dict, peers: Peers) -> dict:
    if library == OURS:
        return {
            "opt_steps_per_sec": train(config).summary["opt_steps_per_sec"],
            "device": jax_device()["kind"],
        }
    if library == "Rejax":
        runs = [peers.run("rejax_speed", threads, config=config).summary for threads in ({}, {"PJRT_NPROC": "1"})]
        return max(runs, key=lambda run: run["opt_steps_per_sec"])
    if library in ("RLtools", "Ajax"):
        return peers.apart.run(f"{library.lower()}_speed", config=config).summary
    return peers.run("baselines_speed", library=library, config=config).summary


def compare(name: str, rounds: int, peers: Peers) -> dict[str, list[dict]]:
    """Every round's measurement, by library."""
    workload = WORKLOADS[name]
    config = yaml.safe_load((BENCHMARKS / "workloads" / f"{name}.yaml").read_text())
    measurements = {library: [] for library in (OURS, *workload.peers)}
    order = list(measurements)
    for round_number in range(1, rounds + 1):
        for library in order:
            measurements[library].append(result := measure(library, config, peers))
            print(f"{name}, round {round_number}, {library}: {result['opt_steps_per_sec']:,.1f}/s", file=sys.stderr)
        # A machine that drifts must not always favour the same side.
        order.reverse()
    return measurements


def median_interval(values: list[float]) -> tuple[float, float] | None:
    """The sign test's 95% interval, which assumes no distribution and takes six values or more."""
    n, ordered = len(values), sorted(values)
    ranks = [k for k in range(n // 2) if 2 * sum(math.comb(n, i) for i in range(k + 1)) <= 0.05 * 2**n]
    return (ordered[ranks[-1]], ordered[-1 - ranks[-1]]) if ranks else None


def table_rows(name: str, measurements: dict[str, list[dict]]):
    workload = WORKLOADS[name]
    rates = {library: [result["opt_steps_per_sec"] for result in results] for library, results in measurements.items()}
    for library, own in rates.items():
        devices = " / ".join(sorted({result["device"] for result in measurements[library]}))
        cells = [f"{statistics.median(own):,.1f} ({min(own):,.1f} to {max(own):,.1f})", "", ""]
        if library == OURS:
            ratios = [ours / max(rates[peer][i] for peer in workload.peers) for i, ours in enumerate(rates[OURS])]
            interval = median_interval(ratios)
            cells[1:] = (
                f"**{statistics.median(ratios):.2f}x**",
                "{:.2f} to {:.2f}".format(*interval) if interval else "",
            )
        yield [workload.title if library == OURS else "", library, devices, *cells]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=list(WORKLOADS),
        metavar="WORKLOAD",
        help=f"any of {', '.join(WORKLOADS)} (default: all)",
    )
    parser.add_argument("--rounds", type=int, default=6, help="measurements of each library (default: 6)")
    add_comparison_arguments(parser)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with comparing(arguments) as (peers, results):
        results |= {name: compare(name, arguments.rounds, peers) for name in arguments.workloads}
        print("Optimization steps per second, per seed. The ratio is the median over rounds, to the fastest peer.\n")
        print_table(
            ["Workload", "Library", "Device", "Median (range)", "Ratio", "95% interval"],
            [row for name, comparison in results.items() for row in table_rows(name, comparison)],
        )


if __name__ == "__main__":
    main()
