"""Every random number follows from the seed, a stream and a counter.

No key is threaded through the loop, so chunking, evaluating and resuming cannot shift a draw.
"""

from enum import IntEnum
from typing import Any

import jax
import numpy as np

from border_jax.core.generator import fused_key, root_key
from border_jax.core.types import Array, Key


class Stream(IntEnum):
    INIT = 0
    ACT = 1
    ENV = 2
    REPLAY = 3
    UPDATE = 4
    EVALUATE = 5  # These episodes choose `best`.
    TEST = 6  # The `eval` command plays these other episodes.
    COLLECT = 7
    HOLD = 8  # It decides for how long exploration noise is held.
    VERDICT = 9


def stream_keys(seed: Any, index: Any) -> Array:
    """One key for each stream, as plain integers. `index` tells devices or actors apart."""
    streams = np.arange(len(Stream), dtype=np.uint32)
    root = root_key(seed)
    keys = jax.vmap(lambda stream: jax.random.fold_in(jax.random.fold_in(root, stream), index))(streams)
    return jax.random.key_data(keys)


def draw_key(keys: Array, stream: Stream, counter: Any) -> Key:
    return jax.random.fold_in(fused_key(keys[int(stream)]), counter)


def episode_seed(identity: tuple[int, ...], episode: int) -> int:
    """The reset seed of a host environment. Some simulators take only 31 bits."""
    return int(np.random.SeedSequence([*identity, episode]).generate_state(1)[0] >> 1)
