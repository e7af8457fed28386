"""Try each extra alone, from a wheel and from a git URL, in an environment that holds nothing else.

It needs `uv`, and leaves out the extras for devices. The URL is that of this clone, so it installs the last commit.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TINY = "trainer.max_opts=2 trainer.warmup_period=2 trainer.eval_episodes=1 agent.hidden=[4]"
MINARI = """
import gymnasium, minari
env = minari.DataCollector(gymnasium.make("Pendulum-v1"), data_format="{0}")
env.reset(seed=0), env.step(env.action_space.sample()), env.create_dataset("{0}-v0")
"""
SERVICE = """
import json, socket, subprocess, sys, time, urllib.request
with socket.create_server(("127.0.0.1", 0)) as free:
    address = free.getsockname()
service = subprocess.Popen([sys.executable, "-m", "border_jax", "serve", "run", "--port", str(address[1])])
while service.poll() is None and socket.socket().connect_ex(address):
    time.sleep(0.2)
body, headers = json.dumps({"observation": [0, 0, 0, 0]}).encode(), {"Content-Type": "application/json"}
try:
    answer = urllib.request.urlopen(urllib.request.Request("http://%s:%d/act" % address, body, headers))
    assert json.load(answer)["action"] in (0, 1)
finally:
    service.terminate(), service.wait()
"""
# Commands of border-jax, or Python.
TRIALS = {
    "": [f"train dqn_cartpole {TINY} --out run", "export run --out policy.npz"],
    "plot": ["plot run --out curve.png", "table run", "report run --episodes 2 --out report.html"],
    "tune": [f"tune dqn_cartpole {TINY} --trials 1 --out search"],
    "onnx": ["export run --out policy.onnx"],
    "serve": [SERVICE],
    "pettingzoo": [
        f"train classic/tictactoe-v3 env.backend=pettingzoo {TINY} --out game",
        "eval game env.opponent=random --episodes 2",
    ],
    "video": ["eval run --episodes 1 --video episode.mp4"],
    "offline": [
        step
        for kind in ("hdf5", "arrow")
        for step in (MINARI.format(kind), f"check sac_pendulum env=null dataset.minari={kind}-v0")
    ],
    "atari": ["check dqn_pong replay.capacity=100_000"],
    "mujoco": ["check Hopper-v5"],
    "box2d": ["check LunarLander-v3"],
    "robotics": ["check sac_fetch_reach_hindsight"],
    "gymnax": ["check dqn_minatar_breakout"],
    "playground": ["check sac_playground_cartpole"],
    "mlflow": [f"train dqn_cartpole {TINY} recorders=[mlflow] --out tracked"],
    "wandb": [f"train dqn_cartpole {TINY} recorders=[wandb] --out watched"],
    "ray": ["\nimport ray, border_jax.sweeps.engines"],
    "cloud": ["\nimport boto3, obstore, border_jax.checkpoint.store"],
}


def main() -> None:
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(scratch, "venv", "bin", "python")
        settings = [
            "env",
            f"MINARI_DATASETS_PATH={scratch}/minari",
            "MLFLOW_DISABLE_TELEMETRY=true",
            "WANDB_MODE=offline",
            "WANDB_ERROR_REPORTING=false",
            "SDL_VIDEODRIVER=dummy",
        ]
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, python.parents[1]], check=True)
        subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", scratch, ROOT], check=True)
        sources = f"git+{ROOT.as_uri()}", next(Path(scratch).glob("*.whl")).as_uri()
        install = ["uv", "pip", "install", "--quiet", "--exact", "--python", python]
        for extra in ["", *(sys.argv[1:] or list(TRIALS)[1:])]:
            installed = []
            for source in sources:
                subprocess.run([*install, f"border-jax[{extra}] @ {source}"], check=True)
                installed.append(subprocess.check_output(["uv", "pip", "list", "--quiet", "--python", python]))
            failed += [f"{extra}: the sources install other packages"] * (installed[0] != installed[1])
            for trial in TRIALS[extra]:
                arguments = ["-c", trial] if "\n" in trial else ["-m", "border_jax", *trial.split(" ")]
                done = subprocess.run([*settings, python, *arguments], cwd=scratch, capture_output=True, text=True)
                print(f"[{extra}] {'ok' if not done.returncode else done.stderr}")
                failed += [extra] * bool(done.returncode)
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
