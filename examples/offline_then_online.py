"""Train a teacher on Pendulum, record a dataset with it, learn from that alone, and fine-tune in the env."""

import argparse
import subprocess
import sys

import border_jax as bj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=15_000, help="optimization steps of each stage")
parser.add_argument("--episodes", type=int, default=50, help="in the dataset")
parser.add_argument("--out", default="runs/offline_then_online")
args = parser.parse_args()


def train(stage, agent, **sections):
    config = {
        "env": {"id": "Pendulum-v1"},
        "agent": {"name": agent, "hidden": [64, 64], "learning_rate": 1e-3},
        "trainer": {"max_opts": args.steps},
    }
    summary = bj.train(config | sections, out=f"{args.out}/{stage}")
    print(f"{stage}: return {summary['eval_reward']:.0f} after {summary['env_steps']:,} env steps")


train("teacher", "sac")

data = f"{args.out}/pendulum.npz"
collect = ["collect", f"{args.out}/teacher", "--episodes", str(args.episodes), "--noise", "0.5", "--out", data]
subprocess.run([sys.executable, "-m", "border_jax", *collect], check=True)

train("offline", "iql", dataset={"path": data})

# Half of each batch still comes from the dataset.
train("online", "iql", dataset={"path": data, "online": True}, init_from={"run": f"{args.out}/offline"})
