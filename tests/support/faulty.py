"""Envs, evaluators and recorders that misbehave at an exact moment."""

import json
import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np

# Overrides that put a `Trap` around the envs of an experiment.
TRAPPED = {
    "env.wrappers": [{"target": "tests.support.faulty:Trap", "kwargs": {"place": "training"}}],
    "eval_env.wrappers": [{"target": "tests.support.faulty:Trap", "kwargs": {"place": "evaluation"}}],
}


class Trap(gym.Wrapper):
    """Harmless unless the variable TRAP is set, so that a run keeps its settings with and without the fault.

    TRAP is `FAULT training|evaluation STEP`, counted in this env's steps, or `FAULT save|commit OPT_STEP`.
    """

    watching_files = False

    def __init__(self, env, place):
        super().__init__(env)
        self.fault, wanted, number = os.environ.get("TRAP", "none nowhere 0").split()
        self.steps_left = int(number) if wanted == place else -1
        if wanted in ("save", "commit") and not Trap.watching_files:
            Trap.watching_files = True
            self._watch("os.mkdir" if wanted == "save" else "os.rename", f"checkpoints/.writing-{number}")

    def _watch(self, wanted, name):
        def hook(event, arguments):
            if event == wanted and name in str(arguments[0]):
                self._strike()

        sys.addaudithook(hook)

    def _strike(self):
        fault, self.fault = self.fault, "none"
        if fault == "full_disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        elif fault == "error":
            raise RuntimeError("the simulator broke")
        elif fault == "exit":
            sys.exit()
        for name in fault.split(","):
            if name.startswith("SIG"):
                os.kill(os.getpid(), signal.Signals[name])
            elif name == "stubborn":
                while True:
                    with suppress(BaseException):
                        time.sleep(10**6)
            elif name == "fork":
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
                child.start()
                time.sleep(0.5)
                child.terminate()
                child.join()
            elif name in ("pause", "hang", "deaf"):
                if name == "deaf":  # as inside a C call that goes on whatever happens
                    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                time.sleep(1 if name == "pause" else 10**6)

    def close(self):
        if self.steps_left == 0 and "hang" in os.environ["TRAP"]:
            time.sleep(10**6)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            obs = np.full_like(obs, np.inf) if self.fault == "observation" else obs
            reward = np.nan if self.fault == "reward" else reward
            self._strike()
        return obs, reward, *rest


class IgnoresSeeds(gym.Wrapper):
    """Its episodes do not follow from their seeds."""

    def reset(self, *, seed=None, options=None):
        return super().reset(options=options)


class Scores:
    """An evaluator that gives the scores that it is told to, by step."""

    def __init__(self, scores):
        self.scores = scores

    def evaluate(self, policy, seed):
        return {"eval_reward": self.scores[policy.opt_steps]}


class Diary:
    """A recorder that appends each call to a file, as a line of JSON."""

    def __init__(self, path):
        self.path = Path(path)

    def store(self, step, record):
        self._note("store", step, sorted(record))

    def flush(self):
        self._note("flush")

    def close(self):
        self._note("close")

    def read(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def _note(self, *call):
        with self.path.open("a") as file:
            print(json.dumps(call), file=file)
