"""Environments that tell tests which process stepped them, and in what order."""

import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np

EPISODE_LENGTH = 7


class Numbered(gym.Env):
    """An observation is [process id, number of this env in that process, its steps so far, those of the episode].

    In an actor, it leaves a note in `notes`, and raises at step `fail_at`, or kills its process at step `die_at`.
    Its first step waits until `together` actors are there, so that none misses a short run.
    """

    observation_space = gym.spaces.Box(0, np.inf, (4,))
    action_space = gym.spaces.Discrete(2)
    made = 0

    def __init__(self, notes=None, fail_at=None, die_at=None, seconds=0.0, together=0):
        self.in_actor = multiprocessing.current_process().name.startswith("actor")
        self.fail_at, self.die_at, self.seconds = fail_at, die_at, seconds
        self.number, self.steps = Numbered.made, 0
        Numbered.made += 1
        self.note = Path(notes, f"{os.getpid()}-{self.number}.json") if notes and self.in_actor else None
        self.seeds, self.together = [], together
        self.write_note(closed=False)

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        if self.in_actor:
            if self.steps == 1 and self.together:
                self.meet_the_others()
            time.sleep(self.seconds)
            if self.steps == self.fail_at:
                raise RuntimeError("the simulator is on fire")
            if self.steps == self.die_at:
                os.kill(os.getpid(), signal.SIGKILL)
        return self.observe(), 1.0, False, self.age == EPISODE_LENGTH, {}

    def meet_the_others(self):
        (self.note.parent / f"{os.getpid()}.ready").touch()
        while len(list(self.note.parent.glob("*.ready"))) % self.together:
            time.sleep(0.01)

    def observe(self):
        return np.array([os.getpid(), self.number, self.steps, self.age], np.float32)

    def close(self):
        self.write_note(closed=True)

    def write_note(self, closed):
        if self.note:
            note = {
                "pid": os.getpid(),
                "steps": self.steps,
                "seeds": self.seeds,
                "closed": closed,
                "platforms": jax.config.jax_platforms,
                "start_method": multiprocessing.get_start_method(),
            }
            self.note.with_suffix(".new").write_text(json.dumps(note))
            self.note.with_suffix(".new").rename(self.note)


def read_notes(folder):
    return [json.loads(path.read_text()) for path in Path(folder).glob("*.json")]
