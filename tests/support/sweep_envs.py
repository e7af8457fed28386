"""An env that says where it runs, and waits at one step for the test to act."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil


class Gate(gym.Wrapper):
    """While the folder `notes` has a file `closed`, it crawls from step `at` on, and leaves a note there."""

    def __init__(self, env, notes="notes", at=45):
        super().__init__(env)
        self.notes, self.at, self.steps = Path(notes), at, 0

    def step(self, action):
        self.steps += 1
        if self.steps >= self.at and (self.notes / "closed").exists():
            note = {"pid": os.getpid(), "parent": os.getppid(), "node": os.environ.get("TEST_NODE")}
            note |= {"cores": psutil.Process().cpu_affinity(), "steps": self.steps}
            (partial := self.notes / f"{os.getpid()}.new").write_text(json.dumps(note))
            partial.rename(partial.with_suffix(".json"))
            time.sleep(0.5)
        return super().step(action)


def gated(at=45):
    Path("notes").mkdir(exist_ok=True)
    Path("notes/closed").touch()
    kwargs = {"notes": str(Path("notes").absolute()), "at": at}
    return {"env.wrappers": [{"target": "tests.support.sweep_envs:Gate", "kwargs": kwargs}], "eval_env.wrappers": []}


def wait_for_notes(count, process):
    """Of the envs that have reached their gate."""
    while len(paths := list(Path("notes").glob("*.json"))) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    return [json.loads(path.read_text()) for path in paths]


def assert_gone(pids, seconds=10):
    deadline = time.monotonic() + seconds
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{psutil.Process(pid).cmdline()} is still there"
                time.sleep(0.05)
