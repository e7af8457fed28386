"""An ONNX graph under construction. A value is a name in it, or an array that is known already."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from onnx import helper, numpy_helper

BATCH = jax.export.symbolic_shape("batch")[0]


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, first_input: str, batch: int | None = None) -> None:
        """With a `batch`, every shape is fixed."""
        self.batch = batch or BATCH
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self._first_input = first_input
        self._known: dict[int, tuple[str, Any]] = {}

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = list(map(self._name, inputs))
        output = output or f"%{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if id(value) not in self._known:
            array = np.array(value, np.int64) if isinstance(value, list | tuple) else np.asarray(value)
            self.weights.append(numpy_helper.from_array(array, f"%weight_{len(self.weights)}"))
            # The value is kept, so that its id is not used again.
            self._known[id(value)] = self.weights[-1].name, value
        return self._known[id(value)][0]

    def cast(self, value: Any, dtype: Any) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def shape(self, sizes: Sequence[Any]) -> Any:
        """Sizes are numbers, or multiples of the batch."""
        if all(isinstance(size, int | np.integer) for size in sizes):
            return list(sizes)
        batch = self.op("Shape", self._first_input, end=1)
        parts = [
            [size] if isinstance(size, int | np.integer) else self.op("Mul", batch, [int(size // BATCH)])
            for size in sizes
        ]
        return self.op("Concat", *parts, axis=0)

    def reshape(self, value: Any, sizes: Sequence[Any]) -> str:
        return self.op("Reshape", value, self.shape(sizes), allowzero=1)

    def transpose(self, value: Any, order: Any) -> Any:
        return value if list(order) == sorted(order) else self.op("Transpose", value, perm=list(map(int, order)))
