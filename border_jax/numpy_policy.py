"""Runs a policy that `border-jax export` wrote. This file needs only NumPy, and can be copied on its own.

policy = load("policy.npz")
action = policy(observation)
"""

import json
import os
import zipfile
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

__all__ = ["NumpyPolicy", "load"]

VERSION = 3
_LAYER_NORM_EPSILON = 1e-6
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "gelu": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
}


class NumpyPolicy:
    """An exported policy that runs on NumPy alone. Get one from `load`."""

    def __init__(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._description, self._arrays = description, arrays

    def __call__(self, observation: Any) -> Any:
        """Return the deterministic action for `env.step`, or a batch of them.

        Args:
            observation: What the env gave, or a batch of that.
        """
        if isinstance(observation, list) and not observation:
            sizes = (sum(f["categories"]) or np.prod(f["shape"]) for f in self._description["observation"]["fields"])
            return self._act(np.zeros((0, int(sum(sizes)) * self._description["observation"]["frame_stack"])))
        return self._act(self._encode(observation))

    def _act(self, x: np.ndarray) -> Any:
        if normalizer := self._description["normalizer"]:
            deviation = np.sqrt(self._arrays["normalizer.variance"] + normalizer["epsilon"])
            x, linear = (x - self._arrays["normalizer.mean"]) / deviation, normalizer.get("linear", np.inf)
            x = np.clip(x, -linear, linear) + np.sign(x) * np.log1p(np.maximum(np.abs(x) - linear, 0))
            x = np.clip(x, -normalizer["clip"], normalizer["clip"])
        x = self._mlp("torso", x)
        if n_quantiles := self._description["n_quantiles"]:
            fractions = (np.arange(n_quantiles)[:, None] + 0.5) / n_quantiles
            cosines = np.cos(np.pi * np.arange(len(self._arrays["embedding.kernel"])) * fractions)
            x = self._mlp("mixer", x[..., None, :] * np.maximum(self._dense("embedding", cosines), 0)).mean(-2)
        return self._to_action(self._dense("output", x))

    def _encode(self, observation: Any) -> np.ndarray:
        """The fields side by side, discrete ones one-hot, and a stack's frames one after another."""
        parts, frames = [], self._description["observation"]["frame_stack"]
        for field in self._description["observation"]["fields"]:
            value = observation
            for step in field["path"]:
                value = value[step]
            with np.errstate(over="ignore"):
                value, shape = np.asarray(value, np.float64), (*([frames] if frames > 1 else []), *field["shape"])
                offset = np.resize(field.get("offset", 0), value.shape)
                value = (value - offset).astype(np.float32)
            if not np.isfinite(value).all():
                raise ValueError("the observation has a value that is NaN, or infinite in float32")
            if frames > 1 and value.shape[-1:] == (np.prod(shape),) and not field["path"]:
                value = value.reshape(*value.shape[:-1], *shape)  # The frames came end to end.
            if shape not in (value.shape, value.shape[1:]):
                raise ValueError(f"the policy takes shape {shape} or a batch of it, not {value.shape}")
            value = value.reshape(*value.shape[: value.ndim - len(shape)], frames, int(np.prod(field["shape"])))
            choices = zip(field["starts"], field["categories"], strict=True)
            one_hot = [value[..., [i]] == start + np.arange(n) for i, (start, n) in enumerate(choices)]
            if not all(part.any(-1).all() for part in one_hot):
                raise ValueError("the observation is outside its discrete space")
            parts += one_hot or [value]
        x = np.concatenate(parts, axis=-1, dtype=np.float32)
        return x.reshape(*x.shape[:-2], frames * x.shape[-1])

    def _dense(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self._arrays[f"{name}.kernel"] + self._arrays[f"{name}.bias"]

    def _mlp(self, name: str, x: np.ndarray) -> np.ndarray:
        for layer in count():
            if f"{name}.dense_{layer}.kernel" not in self._arrays:
                break
            x, norm = self._dense(f"{name}.dense_{layer}", x), f"{name}.norm_{layer}"
            if f"{norm}.scale" in self._arrays:
                x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _LAYER_NORM_EPSILON)
                x = x * self._arrays[f"{norm}.scale"] + self._arrays[f"{norm}.bias"]
            x = _ACTIVATIONS[self._description["activation"]](x)
        return x

    def _to_action(self, output: np.ndarray) -> Any:
        space = self._description["action"]
        if space.get("names"):
            return np.array(space["names"])[output.argmax(-1)]
        if space["discrete"]:
            return (output.argmax(-1) + space["start"]).astype(space["dtype"])
        share = (np.tanh(output) + 1) / 2
        if "zoom" in self._arrays:
            centre, width, start, end = self._arrays["zoom"]
            share = (centre + width * np.sinh(start + share * (end - start)) + 1) / 2
        low, high = np.array(space["low"]), np.array(space["high"])
        action = np.clip(low + share * (high - low), low, high)
        action = np.where(space.get("whole", "float" not in space["dtype"]), np.round(action), action)
        return action.reshape((*output.shape[:-1], *space["shape"])).astype(space["dtype"])


def load(path: str | os.PathLike[str]) -> NumpyPolicy:
    """Return the policy in a file that `export` wrote.

    Args:
        path: The `.npz` file.

    Raises:
        ValueError: If it is no exported policy, is damaged, or is of a newer version.
    """
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        description = json.loads(str(arrays.pop("description")))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not an exported policy, or is damaged") from error
    if description["version"] > VERSION:
        raise ValueError(f"{path} has format version {description['version']}; use a newer numpy_policy.py")
    return NumpyPolicy(description, arrays)
