"""Fitting another run's weights to a later dataset, whose features may be new, or lie where that run saw none.

The policy stays the same function wherever that run knew anything: a new input starts with weights of zero, and a
feature that is scaled anew has its weights rewritten to match.
"""

import re
from typing import NamedTuple

import numpy as np

from border_jax.checkpoint.format import Arrays
from border_jax.errors import ConfigError
from border_jax.nn.normalizer import CLIP
from border_jax.spaces import VECTOR, Spec
from border_jax.training.planning.plan import Plan

# The kernels whose first rows read the observation. With memory, the observation also passes by the cell.
_READS_OBSERVATIONS = re.compile(r"(.*\.torso\.dense_0|recurrent\..*\.embedding)\.kernel")
_FAR = 30  # So many times a feature's old deviation, or that part of it, is another scale.
_ROWS = 100_000


class _Scaling(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    deviation: np.ndarray


def fitted_to_the_dataset(plan: Plan, theirs: Spec, arrays: Arrays) -> Arrays:
    """The agent's arrays of a run with the spec `theirs`, for the features of this plan's dataset."""
    if not plan.dataset:
        return arrays
    ours, arrays = plan.learner.spec, dict(arrays)
    layers = _first_layers(plan, arrays)
    if ours.table and theirs.table:
        new = set(ours.table.features(True)) - set(theirs.table.features(True))
        if new and not layers:
            names = ", ".join(sorted({repr(column) for column, _ in new}))
            raise ConfigError(f"{names} has new categories, gaps or times of day, which that run's network cannot take")
        for layer in layers:
            arrays[f"{layer}.kernel"] = _spread(arrays[f"{layer}.kernel"], ours, theirs, one_hot=True, axis=-2)
    if plan.learner.standardise and "normalizer.mean" in arrays:
        _rescale(plan, theirs, arrays, layers)
    elif _offsets(ours).tolist() != _offsets(theirs).tolist() and (_offsets(ours).any() or _offsets(theirs).any()):
        raise ConfigError("this dataset's features lie far from that run's, which had no agent.normalize_obs")
    return arrays


def _first_layers(plan: Plan, arrays: Arrays) -> list[str]:
    """Return the layers that read the observation, if the networks are built in and all read the whole vector."""
    agent = plan.learner.given
    own_parts = agent.has_own_torso or agent.acts_on_keys or agent.transforms
    if own_parts or not (agent._layers and agent.hidden) or plan.spec.observation.has_image:
        return []
    layers = (found[1] for name in arrays if (found := _READS_OBSERVATIONS.fullmatch(name)))
    return [layer for layer in layers if "opt_state" not in layer.split(".")]


def _spread(array: np.ndarray, ours: Spec, theirs: Spec, one_hot: bool, axis: int = -1, fill: float = 0) -> np.ndarray:
    """The array with its entries for each of their features moved to where we have that. Any further ones follow."""
    if not (ours.table and theirs.table):
        return array
    place = {feature: at for at, feature in enumerate(theirs.table.features(one_hot))}
    sources = [place.get(feature, -1) for feature in ours.table.features(one_hot)]
    filler = np.full_like(np.take(array, [0], axis), fill)
    return np.take(np.concatenate([array, filler], axis), [*sources, *range(len(place), array.shape[axis])], axis)


def _offsets(spec: Spec) -> np.ndarray:
    fields = spec.observation.parts.get(VECTOR, ())
    return np.array([offset for field in fields for offset in field.offset or [0.0] * field.size])


def _rescale(plan: Plan, theirs: Spec, arrays: Arrays, layers: list[str]) -> None:
    """Give the dataset's own statistics to each feature that the old ones would ignore, clip or flatten."""
    assert plan.dataset and plan.learner.standardise
    ours = plan.learner.spec
    old = _Scaling(
        _spread(arrays["normalizer.mean"] + _offsets(theirs), ours, theirs, one_hot=False) - _offsets(ours),
        _spread(arrays["normalizer.variance"], ours, theirs, one_hot=False),
        _spread(arrays["normalizer.deviation"], ours, theirs, one_hot=False, fill=1),
    )
    statistics = plan.learner.standardise.of_moments(*plan.dataset.statistics(plan.learner.standardise.robust), 0, np)
    new = _Scaling(*(np.asarray(getattr(statistics, name), np.float64) for name in _Scaling._fields))
    vectors = ours.observation.split(plan.dataset.transitions().obs)[VECTOR][:: 1 + len(plan.dataset) // _ROWS]
    low, high = np.quantile(vectors.astype(np.float64), [0.01, 0.99], axis=0)  # A few wild values change nothing.

    varies = plan.learner.standardise.chosen & (new.variance > 0)
    was_constant = varies & (old.variance == 0)
    clipped = np.maximum(high - old.mean, old.mean - low) > CLIP * old.deviation
    anew = was_constant | (varies & (clipped | (_FAR * new.deviation < old.deviation)))
    # Far outside what that run saw, its policy means nothing, and matching weights would be huge.
    matched = anew & ~was_constant & (np.abs(new.mean - old.mean) + new.deviation < _FAR * old.deviation)
    unit = np.where(matched, old.deviation, 1)
    factor = np.where(matched, new.deviation / unit, ~was_constant)
    shift = np.where(matched, (new.mean - old.mean) / unit, 0)
    for layer in layers:
        kernel, count = arrays[f"{layer}.kernel"].copy(), factor.shape[-1]
        arrays[f"{layer}.bias"] = arrays[f"{layer}.bias"] + (shift[..., None] * kernel[..., :count, :]).sum(
            -2, "float32"
        )
        kernel[..., :count, :] *= factor[..., None]
        arrays[f"{layer}.kernel"] = kernel
    for name, before, after in zip(_Scaling._fields, old, new, strict=True):
        arrays[f"normalizer.{name}"] = np.where(anew, after, before).astype(np.float32)
