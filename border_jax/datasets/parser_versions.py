"""How datasets were read in earlier releases. A stored run goes on with the parser version that it began with."""

import hashlib
import itertools
import re

import jax
import numpy as np

from border_jax.core.types import Transition
from border_jax.datasets.columns import slices
from border_jax.replay.storage import example_transition
from border_jax.spaces import Spec
from border_jax.spaces.table import same_label

# 1: only `terminals` and `timeouts` end episodes, `action_masks` is unused, and Minari collects in its evaluation env.
# 2: `dones` alone is always terminal, and no time limit is looked for. In a table, a mark is always for decimals, ids
#    and rows count as they are written, and one with no `episode` is a single episode.
# 3: the labels and ids `1,000` and `1` are the same. In arrays, only one column of integers is taken as whole numbers.
PARSER_VERSION = 4


def label_of_parser_3(label: object) -> str:
    """Do as `same_label` does, but also drop three zeros after a mark."""
    return same_label(re.sub(r"^([-+]?\d+)[.,]000$", r"\1", str(label).strip()))


def digest_of_format_1(spec: Spec, transitions: Transition) -> str:
    """Small fields side by side in float32, and then each array of more than 16 bytes a row."""
    fields, examples = (jax.tree.leaves(record[:-1]) for record in (transitions, example_transition(spec)))
    apart = [example.dtype == np.uint8 and example.size > 16 for example in examples]
    small = [field.reshape(len(field), -1) for field, alone in zip(fields, apart, strict=True) if not alone]
    digest = hashlib.sha256()
    for rows in slices(max(small, key=np.size)):
        digest.update(np.concatenate([field[rows] for field in small], axis=-1, dtype=np.float32).data)
    for field in itertools.compress(fields, apart):
        digest.update(np.ascontiguousarray(field).data)
    return digest.hexdigest()
