"""An ONNX file's inputs, and how they become the fields of an observation. Each kind also makes up trial inputs."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Port

from border_jax.policies.calling import CallablePolicy
from border_jax.policies.export.onnx.convert import convert
from border_jax.policies.export.onnx.graph import Graph
from border_jax.spaces import VECTOR, Field
from border_jax.spaces.table import TRUTHS, Column, Table, same_label
from border_jax.spaces.team import AGENT, Team

MASK_INPUT, MEMORY_INPUT, REWARD_INPUT = "action_mask", "memory", "reward"


class FieldInputs:
    """One for each field of the observation."""

    def __init__(self, policy: CallablePolicy) -> None:
        self.policy, self.seen = policy, policy.learner.seen
        self.ports = {self._name(field.name): self._port(field) for field in self.seen.fields}

    def _name(self, name: str) -> str:
        """One that another port has, or that a value inside the graph could have, is put under `observation/`."""
        spec, mask = self.policy.spec, self.seen.mask
        taken = {f"action/{part}".removesuffix("/") for part in spec.action.parts}
        taken |= {MASK_INPUT} if mask and mask.name != MASK_INPUT else set()
        taken |= {MEMORY_INPUT, "next_memory"} if self.policy.actor.memory_size else set()
        taken |= {REWARD_INPUT} if self.policy.actor.reads_reward else set()
        return f"observation/{name}" if name in taken or name.startswith("%") else name or "observation"

    def _port(self, field: Field) -> Port:
        dtype = "int64" if field.categories else "float64" if field.offset else field.dtype
        return Port(self.seen.stack_shape + field.shape, dtype)

    def fields(self, graph: Graph) -> list[tuple[Any, Port]]:
        """Return each field's value in the graph, less its offset."""
        return [
            (graph.op("Sub", name, np.reshape(field.offset, field.shape)) if field.offset else name, port)
            for field, (name, port) in zip(self.seen.fields, self.ports.items(), strict=True)
        ]

    def _typical(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, scaling = (
            self.policy.spec.observation,
            self.policy.learner.standardise and self.policy.state.normalizer,
        )
        stored = jax.tree.map(
            lambda zero: rng.normal(size=(count, *zero.shape)), observation.split(observation.zeros())
        )
        if scaling:
            mean, deviation = (np.reshape(x, stored[VECTOR].shape[1:]) for x in (scaling.mean, scaling.deviation))
            stored[VECTOR] = np.asarray(mean + deviation * stored[VECTOR], np.float64)
        return observation.named(observation.join(stored))

    def trials(self, count: int, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], dict[Any, np.ndarray]]:
        """Make up observations, and return them by input and by path."""
        typical, feed = self._typical(count, rng), {}
        for field, (name, port) in zip(self.seen.fields, self.ports.items(), strict=True):
            shape = (count, *port.shape)
            if field.categories:
                starts, counts = (np.reshape(x, field.shape) for x in (field.starts, field.categories))
                values = starts + rng.integers(counts, size=shape)
            elif field.dtype == "uint8" or field.scale != 1:
                values = rng.integers(2 if field.scale == 1 else 256, size=shape)
            else:
                values = typical[field.name].reshape(shape) + np.resize(field.offset or 0, field.shape)
            feed[name] = values.astype(port.dtype)
        return feed, {field.path: values for field, values in zip(self.seen.fields, feed.values(), strict=True)}


class AgentInputs(FieldInputs):
    """The same, but the agent that decides is given by its name."""

    def __init__(self, policy: CallablePolicy, team: Team) -> None:
        super().__init__(policy)
        self._names, self._seat = np.array(team.agents, object), self.ports[AGENT]
        self.ports[AGENT] = np.empty((), object)  # type: ignore[assignment]

    def fields(self, graph: Graph) -> list[tuple[Any, Port]]:
        table: Any = {"keys_strings": list(self._names), "values_int64s": list(range(len(self._names)))}
        seat = graph.op("LabelEncoder", AGENT, domain="ai.onnx.ml", default_int64=-1, **table), self._seat
        return [seat if name == AGENT else own for name, own in zip(self.ports, super().fields(graph), strict=True)]

    def trials(self, count: int, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], dict[Any, np.ndarray]]:
        feed, by_path = super().trials(count, rng)
        by_path[AGENT,] = feed[AGENT].astype(np.int64)
        return feed | {AGENT: self._names[by_path[AGENT,]]}, by_path


class ColumnInputs(FieldInputs):
    """One for each column of a table: text, a number, or a date as seconds since 1970."""

    def __init__(self, policy: CallablePolicy, table: Table) -> None:
        self.policy, self.seen, self._table = policy, policy.learner.seen, table
        self.ports = {self._name(column.name): _column_port(column) for column in table.columns}

    def fields(self, graph: Graph) -> list[tuple[Any, Port]]:
        table, fields = self._table, self.seen.fields

        def encode(*values: Any) -> list[Any]:
            named = {column.name: own.reshape(1, -1) for column, own in zip(table.columns, values, strict=True)}
            parts = table.observation(named, jnp)
            # A gap in a column that never had one spoils a field, which is then refused.
            spoilt = sum(named[own.name].sum() * 0 for own in table.columns if not own.has_gaps)
            return [
                (parts[field.name][0] - np.array(field.offset or 0.0) + spoilt).astype(np.float32) for field in fields
            ]

        values = [
            _codes(graph, column, name) if column.kind == "category" else name
            for column, name in zip(table.columns, self.ports, strict=True)
        ]
        with jax.enable_x64(True):
            encoded = convert(graph, encode, values, [Port(port.shape, np.float64) for port in self.ports.values()])
        return [(value, Port(field.shape, np.float32)) for value, field in zip(encoded, fields, strict=True)]

    def trials(self, count: int, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], dict[Any, np.ndarray]]:
        numbers, feed, cells = iter(self._typical(count, rng).get("numbers", np.zeros((count, 0))).T), {}, {}
        for column, (name, port) in zip(self._table.columns, self.ports.items(), strict=True):
            if column.kind == "category":
                labels = [*(label for own in column.spellings for label in own), *column.padded, "never seen"]
                labels += ["", "N/A"] * column.has_gaps
                own = feed[name] = rng.choice(np.array(labels, object), count)
            else:
                if column.kind == "number":
                    own = np.stack([next(numbers) + column.offset for _ in range(column.width)], -1)
                else:
                    own = rng.integers(2 * 10**9, size=count)
                gaps = column.has_gaps & (rng.random(own.shape) < 0.2)
                own = feed[name] = np.where(gaps, np.nan, own).reshape(count, *port.shape).astype(port.dtype)
            cells[(column.name,)] = own.astype("datetime64[s]") if column.kind == "date" else own
        return feed, cells


def _column_port(column: Column) -> Any:
    if column.kind == "category":
        return np.empty((), object)  # JAX has no type for text
    return Port(
        (column.width,) * (column.width > 1), "float64" if column.kind == "date" or column.offset else "float32"
    )


def _likely_spellings(column: Column, gaps: Sequence[str]) -> list[str]:
    """Return the log's spellings, and what other programs make of them."""
    labels = {label for spellings in column.spellings for label in spellings}
    for meaning in set(map(same_label, labels)):
        labels |= {meaning, *(word for word, number in TRUTHS.items() if number == meaning)}
        labels |= {f"{meaning}.0"} if meaning.removeprefix("-").isdecimal() else set()
    labels |= {spell(label) for label in labels for spell in (str.title, str.upper, str.lower)}
    labels |= {unicodedata.normalize(form, label) for label in labels for form in ("NFC", "NFD")}
    padded = {
        f"{before}{label}{after}" for label in {"", *labels, *gaps} for before in ("", " ") for after in ("", " ")
    }
    return sorted({*padded, *column.padded})


def _codes(graph: Graph, column: Column, name: str) -> str:
    """ONNX cannot tidy text, so it gets a list of likely spellings, each with the code that the policy gives it."""
    import pyarrow as pa  # It is an extra, which only a table needs.

    from border_jax.table_files import cells

    spellings = _likely_spellings(column, cells.GAPS)
    tidy = cells.tidy(pa.array(spellings))
    found = cells.read(replace(column, has_gaps=True), tidy, np.arange(len(tidy)))[:, 0].astype(float)
    if not column.has_gaps:
        found[cells.labels(tidy).is_null().to_numpy(zero_copy_only=False)] = np.nan
    codes = {
        spelling: code for spelling, code in zip(spellings, found.tolist(), strict=True) if code != -1 or not spelling
    }
    table: Any = {"keys_strings": list(codes), "values_floats": list(codes.values()), "default_float": -1.0}
    return graph.op("LabelEncoder", name, domain="ai.onnx.ml", **table)
