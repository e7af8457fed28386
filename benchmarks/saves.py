"""What a save costs with 2 GB of full replay that does not compress: bytes, memory, disk and the time to stop."""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import describe_machine, print_machine, print_table

FRAME = 10_000  # bytes of an observation; a transition has two


def train(folder, capacity):
    """The child. An optimization step comes with 1% of new replay, and is saved. Each waits for a line of input."""
    import jax
    import numpy as np
    from gymnasium import spaces

    import border_jax as bj

    class Noise:
        observation_space, action_space = spaces.Box(0, 255, (FRAME,), np.uint8), spaces.Discrete(2)

        def reset(self, key):
            return 0, jax.random.bits(key, (FRAME // 4,), np.uint32).view(np.uint8)

        def step(self, key, state, action):
            return *self.reset(key), 0.0, False, False, {}

    class Waits:
        def evaluate(self, policy, seed):
            print(policy.opt_steps, flush=True)
            sys.stdin.readline()
            return {"eval_reward": -policy.opt_steps}

    intervals = {"opt_interval": capacity // 100, "eval_interval": 1, "save_interval": 1}
    config = bj.TrainerConfig(max_opts=10**6, warmup_period=capacity, model_dir=folder, **intervals)
    env = bj.EnvConfig(entry_point=Noise, backend="jax", num_envs=10)
    trainer = bj.Trainer.build(config, env, replay_buffer_config=bj.ReplayBufferConfig(capacity))
    trainer.train(bj.DQN(hidden=(), batch_size=4), evaluator=Waits())


class Child:
    def __init__(self, folder, capacity):
        self.folder, command = folder, [sys.executable, __file__, "--child", folder, str(capacity)]
        self.process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.step = int(self.process.stdout.readline())

    def save(self):
        """The seconds, the bytes written and the rise of memory, until this step's checkpoint is whole."""
        process, began = self.process, time.monotonic()
        written, memory = process.io_counters().write_chars, [process.memory_info().rss]
        print(file=process.stdin)
        while not (self.folder / "checkpoints" / str(self.step)).exists():
            memory.append(process.memory_info().rss)
            time.sleep(0.005)
        figures = time.monotonic() - began, process.io_counters().write_chars - written, max(memory) - memory[0]
        self.step = int(process.stdout.readline())
        return figures

    def stop_in_a_save(self):
        """The seconds from SIGTERM to the end."""
        pieces = set(self.folder.glob("replay/*"))
        print("\n" * 100, file=self.process.stdin)
        while set(self.folder.glob("replay/*")) <= pieces:
            time.sleep(0.001)
        began = time.monotonic()
        self.process.terminate()
        if self.process.wait() != 128 + signal.SIGTERM:
            raise RuntimeError(f"it exited {self.process.returncode}")
        return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="(default: 2)")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return train(arguments.child[0], int(arguments.child[1]))
    size = arguments.gigabytes * 1e9
    capacity = round(size / (2 * FRAME), -3)
    with tempfile.TemporaryDirectory() as scratch:
        child = Child(Path(scratch, "run"), int(capacity))
        saves = {"The first, all of it new": child.save()} | {f"1% new, number {n}": child.save() for n in (1, 2, 3)}
        time.sleep(1)  # for the oldest checkpoint to be deleted
        disk = sum(path.stat().st_size for path in child.folder.rglob("*") if path.is_file())
        stops = [child.stop_in_a_save()]
        child = Child(child.folder, int(capacity))
        saves["1% new, after a resume"] = child.save()
        stops += [child.stop_in_a_save(), Child(Path(scratch, "new"), int(capacity)).stop_in_a_save()]
    rows = [
        [name, f"{seconds:.2f}", f"{written / size:.1%}", f"{rise / size:.1%}"]
        for name, (seconds, written, rise) in saves.items()
    ]
    print_table(["Save", "Seconds", "Written, of replay's size", "More memory, of that size"], rows)
    print(f"Three checkpoints take {disk / size:.3f} times replay's size on disk.")
    print(
        "SIGTERM in a save of 1% ended it after {:.1f} and {:.1f} s, and in the first save after {:.1f} s.\n".format(
            *stops
        )
    )
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
