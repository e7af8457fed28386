"""The process's own random generators, which an env may draw from although it should not."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

States = dict[str, Any]


def current_states() -> States:
    """The state of each generator by its name, in a form that can be compared."""
    kind, words, *rest = np.random.get_state()
    states: States = {"np.random": (kind, np.asarray(words).tolist(), *rest), "random": random.getstate()}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().tolist()
    return states


def restore(states: States) -> None:
    """Put back what `current_states` gave."""
    np.random.set_state(states["np.random"])
    random.setstate(states["random"])
    if "torch" in states:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.tensor(states["torch"], dtype=torch.uint8))


@contextmanager
def preserved(seed: int | None = None) -> Iterator[None]:
    """Undo whatever is drawn inside, so that training goes on as if nothing had been.

    With a `seed`, the draws inside are the same each time.
    """
    before = current_states()
    if seed is not None:
        np.random.seed(seed)
        random.seed(seed)
        if "torch" in before:
            sys.modules["torch"].default_generator.manual_seed(seed)
    try:
        yield
    finally:
        restore(before)
