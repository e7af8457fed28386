"""An env that says where it runs, and waits at one step for the test to act. And stand-ins for runs."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import psutil


class Gate(gym.Wrapper):
    """While the folder `notes` has a file `closed`, it crawls from step `at` on, and leaves a note there."""

    def __init__(self, env, notes="notes", at=45, seconds=0.5):
        super().__init__(env)
        self.notes, self.at, self.seconds, self.steps = Path(notes), at, seconds, 0

    def step(self, action):
        self.steps += 1
        if self.steps >= self.at and (self.notes / "closed").exists():
            note = {"pid": os.getpid(), "parent": os.getppid(), "node": os.environ.get("TEST_NODE")}
            note |= {"cores": psutil.Process().cpu_affinity(), "steps": self.steps}
            note["blocked"] = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
            (partial := self.notes / f"{os.getpid()}.new").write_text(json.dumps(note))
            partial.rename(partial.with_suffix(".json"))
            time.sleep(self.seconds)
        return super().step(action)


def gated(at=45, seconds=0.5):
    Path("notes").mkdir(exist_ok=True)
    Path("notes/closed").touch()
    kwargs = {"notes": str(Path("notes").absolute()), "at": at, "seconds": seconds}
    return {"env.wrappers": [{"target": "tests.support.sweep_envs:Gate", "kwargs": kwargs}], "eval_env.wrappers": []}


def saves_on_a_signal(reporter):
    """A sweep's task, in place of a run."""
    stops = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stops.append(number))
    (partial := Path(f"notes/{os.getpid()}.new")).write_text(json.dumps({"pid": os.getpid()}))
    partial.rename(partial.with_suffix(".json"))
    while not stops:
        time.sleep(0.02)
    time.sleep(0.3)
    partial.with_suffix(".saved").touch()
    raise SystemExit(128 + stops[0])


def dies(name, times, reporter):
    """A sweep's task, which counts its starts in the file `name`."""
    with Path(name).open("a") as file:
        file.write("x")
    if len(Path(name).read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "done"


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
