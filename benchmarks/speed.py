"""Measure steady optimization steps per second, beside Stable-Baselines3, SBX and Rejax.

Every side takes its settings from the same file in workloads/. Run with nothing else on the machine.
"""

import argparse
import statistics
import sys
from dataclasses import dataclass

import yaml
from harness import BENCHMARKS, OURS, Peers, add_comparison_arguments, comparing, jax_device, print_table, train


@dataclass(frozen=True)
class Workload:
    title: str
    peers: tuple[str, ...]
    goal: float | None = None


WORKLOADS = {
    "dqn_gymnasium": Workload("DQN, Gymnasium CartPole", ("SB3", "SBX"), goal=8),
    "dqn_jax": Workload("DQN, JAX CartPole", ("Rejax",), goal=3),
    "dqn_jax_16_seeds": Workload("DQN, JAX CartPole, 16 seeds", ("Rejax",), goal=2.5),
    "sac_gymnasium": Workload("SAC, Gymnasium Pendulum", ("SB3", "SBX"), goal=1.25),
    "dqn_interval_4": Workload("DQN, Gymnasium CartPole, `opt_interval` 4", ("SB3", "SBX")),
    "dqn_interval_256": Workload("DQN, Gymnasium CartPole, `opt_interval` 256", ("SB3", "SBX")),
    "dqn_16_envs": Workload("DQN, Gymnasium CartPole, 16 envs", ("SB3", "SBX")),
    "sac_hindsight": Workload("SAC with hindsight, FetchReach", ("SB3", "SBX")),
    "dqn_pong": Workload("DQN, Pong", ("SB3",)),
}
DEFAULT_WORKLOADS = [name for name, workload in WORKLOADS.items() if workload.goal]


def measure(library: str, config: dict, peers: Peers) -> dict:
    if library == OURS:
        return {
            "opt_steps_per_sec": train(config).summary["opt_steps_per_sec"],
            "device": jax_device()["kind"],
        }
    if library == "Rejax":
        return peers.run("rejax_speed", config=config).summary
    return peers.run("baselines_speed", library=library, config=config).summary


def compare(name: str, rounds: int, peers: Peers) -> dict:
    """Every round's measurements by library, and the median ratio to each round's fastest peer."""
    workload = WORKLOADS[name]
    config = yaml.safe_load((BENCHMARKS / "workloads" / f"{name}.yaml").read_text())
    measurements = {library: [] for library in (OURS, *workload.peers)}
    order = list(measurements)
    ratios = []
    for round_number in range(1, rounds + 1):
        rates = {}
        for library in order:
            measurement = measure(library, config, peers)
            measurements[library].append(measurement)
            rates[library] = measurement["opt_steps_per_sec"]
            print(f"{name}, round {round_number}, {library}: {rates[library]:,.1f}/s", file=sys.stderr)
        ratios.append(rates[OURS] / max(rates[peer] for peer in workload.peers))
        # A machine that drifts must not always favour the same side.
        order.reverse()
    return {"measurements": measurements, "ratio": statistics.median(ratios), "goal": workload.goal}


def table_rows(name: str, comparison: dict):
    ratio, goal = comparison["ratio"], comparison["goal"]
    verdict = f"{goal:g}x, {'met' if ratio >= goal else 'missed'}" if goal else ""
    for library, measurements in comparison["measurements"].items():
        devices = " / ".join(sorted({measurement["device"] for measurement in measurements}))
        rates = [f"{measurement['opt_steps_per_sec']:,.1f}" for measurement in measurements]
        if library == OURS:
            yield [WORKLOADS[name].title, library, devices, *rates, f"**{ratio:.2f}x**", verdict]
        else:
            yield ["", library, devices, *rates, "", ""]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=DEFAULT_WORKLOADS,
        metavar="WORKLOAD",
        help=f"any of {', '.join(WORKLOADS)} (default: the first {len(DEFAULT_WORKLOADS)})",
    )
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each library (default: 3)")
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
        round_labels = [f"Round {number}" for number in range(1, arguments.rounds + 1)]
        print_table(
            ["Workload", "Library", "Device", *round_labels, "Ratio", "Goal"],
            [row for name, comparison in results.items() for row in table_rows(name, comparison)],
        )


if __name__ == "__main__":
    main()
