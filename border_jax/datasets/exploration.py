"""Telling whether a log tried every action everywhere, as one does whose rule sometimes acts at random."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from border_jax.datasets.dataset import Dataset
from border_jax.spaces import VECTOR, ActionSpec

_MOST_ROWS, _MOST_FEATURES, _HIDDEN = 20_000, 256, 128
_GROUPS = 8  # Continuous and ordered actions are counted in so many ranges.
_LEAST_SHARE_AT_RANDOM, _FEWEST_TRIES = 0.03, 10
_UNLIKELY = 0.2  # An action is looked for in this share of the rows, where the log is least likely to take it.


def tries_every_action(dataset: Dataset) -> bool:
    """Return whether each action is still taken now and then in the states where it is least expected.

    A rule that follows from the state fails that, even if it uses every action somewhere.
    """
    spec, transitions = dataset.spec, dataset.transitions()
    if spec.observation.has_image or not (spec.action.discrete or spec.action.n_continuous):
        return False
    for own, count in _choices(spec.action, transitions.action):
        if np.bincount(own, minlength=count).min() < _FEWEST_TRIES:
            return False
    rows = np.random.RandomState(0).permutation(len(dataset))[:_MOST_ROWS]
    obs, mask = spec.observation.without_mask(jax.tree.map(lambda part: part[rows], transitions.obs))
    features = _features(np.asarray(spec.observation.unmasked.split(obs)[VECTOR]))
    gram = features.T @ features + np.eye(features.shape[1])
    for taken, share_at_random in _groups(spec.action, transitions.action[rows], mask):
        is_legal = share_at_random > 0
        left_out = features[~is_legal]
        tendency = features @ np.linalg.solve(gram - left_out.T @ left_out, features.T @ (taken & is_legal))
        unlikely = np.argsort(np.where(is_legal, tendency, np.inf), kind="stable")[: int(_UNLIKELY * is_legal.sum())]
        if taken[unlikely].sum() < max(_FEWEST_TRIES, _LEAST_SHARE_AT_RANDOM * share_at_random[unlikely].sum()):
            return False
    return True


def _choices(space: ActionSpec, actions: Any) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the rows' choices in each discrete dimension, and the number of choices that it has."""
    if space.discrete:
        columns = space.split(actions)[0].astype(np.int32).reshape(len(actions), -1).T
        yield from zip(columns, space.discrete.counts, strict=True)


def _features(vectors: np.ndarray) -> np.ndarray:
    """Return the ranks of the observations, which have no units, and a random hidden layer on those."""
    ranks = np.stack([np.searchsorted(np.sort(own), own) for own in vectors.T[:_MOST_FEATURES]], -1) / len(vectors)
    inputs = np.column_stack([np.sqrt(12) * (ranks - ranks.mean(0)), np.ones(len(ranks))])
    weights = np.random.RandomState(0).normal(size=(inputs.shape[1], _HIDDEN)) / np.sqrt(inputs.shape[1])
    return np.column_stack([inputs, np.maximum(inputs @ weights, 0)])


def _groups(space: ActionSpec, actions: Any, mask: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield which rows have an action of each group, and for each row the share of random actions that would."""
    for dimension, (own, count) in enumerate(_choices(space, actions)):
        assert space.discrete
        legal = np.ones((1, count), bool) if mask is None else space.discrete.by_dimension(mask)[:, dimension, :count]
        group_of = np.arange(count) * min(count, _GROUPS) // count
        for group in np.unique(group_of):
            share = legal[:, group_of == group].sum(1) / legal.sum(1)
            yield group_of[own] == group, np.broadcast_to(share, own.shape)
    for own in space.split(actions)[1].reshape(len(actions), space.n_continuous).T:
        group_of = np.minimum((own + 1) / 2 * _GROUPS, _GROUPS - 1).astype(int)
        yield from ((group_of == group, np.full(len(own), 1 / _GROUPS)) for group in range(_GROUPS))
