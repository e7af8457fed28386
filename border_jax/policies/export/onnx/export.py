"""A policy's ONNX file: raw observations in, the env's actions out. It is run and compared before it is kept."""

import json
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Port
from onnx import helper, shape_inference

from border_jax.errors import ConfigError, import_extra
from border_jax.learner.actor import Actor
from border_jax.policies.calling import CallablePolicy
from border_jax.policies.export.numpy_file import same_actions
from border_jax.policies.export.onnx.convert import convert
from border_jax.policies.export.onnx.graph import BATCH, Graph, onnx_type
from border_jax.policies.export.onnx.inputs import (
    MASK_INPUT,
    MEMORY_INPUT,
    REWARD_INPUT,
    AgentInputs,
    ColumnInputs,
    FieldInputs,
)
from border_jax.spaces import MASK, ActionSpec
from border_jax.spaces.team import AGENT, OBSERVATION
from border_jax.utils.dotted import nested
from border_jax.utils.files import replacing

VERSION = 1
_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8  # ONNX Runtime has read these since 1.14
_TRIALS, _MEMORY_TOLERANCE = 128, 1e-3
_KINDS = {"category": "text", "date": "seconds since 1970"}
_REFUSALS = ("an observation is NaN, infinite, or outside its discrete space", "an action_mask allows no action")


def export_onnx(policy: CallablePolicy, path: Path, batch: int | None = None) -> None:
    """Write the file. With a `batch`, it takes exactly so many rows, and all its shapes are fixed."""
    exact, table = policy.in_float32(), policy.spec.table
    inputs = ColumnInputs(exact, table) if table and not table.is_plain else FieldInputs(exact)
    if (team := policy.spec.several) and not batch:  # A compiler takes no text, and gets the agent's index.
        inputs = AgentInputs(exact, team)
    content = _model(exact, inputs, batch).SerializeToString()
    _refuse_unless_equal(exact, inputs, content, batch)
    with replacing(path) as file:
        file.write(content)


def _other_ports(actor: Actor) -> dict[str, Port]:
    mask = actor.spec.observation.mask
    ports = {MASK_INPUT: Port(mask.shape, bool)} if mask else {}
    ports |= {MEMORY_INPUT: Port((actor.memory_size,), np.float32)} if actor.memory_size else {}
    return ports | ({REWARD_INPUT: Port((), np.float32)} if actor.reads_reward else {})


def _model(policy: CallablePolicy, inputs: FieldInputs, batch: int | None) -> Any:
    learner, spec, others = policy.learner, policy.spec, _other_ports(policy.actor)
    observation, fields, graph = spec.observation, learner.seen.fields, Graph(next(iter(inputs.ports)), batch)

    def act(*arrays: Any) -> Any:
        given, named = dict(zip(others, arrays[len(fields) :], strict=True)), observation.named(observation.zeros())
        readable = playable = jnp.array(True)
        for field, array in zip(fields, arrays, strict=False):
            value = jnp.broadcast_to(array, observation.stack_shape + field.shape)
            named[field.name] = encoded = field.encode(value, jnp)
            readable &= (encoded.sum(dtype=np.int32) == value.size) if field.categories else jnp.isfinite(value).all()
        if observation.mask:
            named[MASK] = jnp.broadcast_to(given[MASK_INPUT], named[MASK].shape).astype(np.uint8)
            playable &= spec.discrete.has_legal(given[MASK_INPUT].astype(np.int32))
        before = policy.actor.observe(given.get(MEMORY_INPUT), given.get(REWARD_INPUT))
        action, memory = policy.actor.act(
            policy.state, *jax.tree.map(lambda x: x[None], (before, observation.from_named(named, jnp)))
        )
        parts = list(spec.action.named(spec.action.to_env(action[0], jnp)).values())
        return ~readable, ~playable, parts, jax.tree.map(lambda x: x[0], memory)

    values, ports = zip(*inputs.fields(graph), *others.items(), strict=True)
    ports = tuple(map(others.get, values, ports))  # A mask may be a field too.
    results, outputs = convert(graph, act, values, ports), dict[str, Any]()
    faults = dict(zip(_REFUSALS, results, strict=False))
    for (path, part), result in zip(spec.action.parts.items(), results[2:], strict=False):
        name = f"action/{path}".removesuffix("/")
        # Compiled code does not check an index, and would read out of bounds.
        result = result if batch else _failing_on(graph, faults, result, path)
        outputs[name] = _emit_action(graph, part, result, name)
    if MEMORY_INPUT in others:
        outputs[graph.op("Identity", results[-1], output="next_memory")] = others[MEMORY_INPUT]

    def described(ports: dict[str, Any]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, onnx_type(x.dtype), [batch or "batch", *x.shape])
            for name, x in ports.items()
        ]

    domains = {node.domain for node in graph.nodes}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", described(inputs.ports | others), described(outputs), graph.weights),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)],
        ir_version=_IR_VERSION,
        producer_name="border-jax",
    )
    notes = {"border_jax_version": str(VERSION), "opt_steps": str(policy.opt_steps)}
    if spec.several:
        notes["agents"] = json.dumps(spec.several.agents, ensure_ascii=False)
    if spec.table:
        notes["columns"] = json.dumps([column.name for column in spec.table.columns], ensure_ascii=False)
        notes["column_kinds"] = json.dumps([_KINDS.get(column.kind, column.kind) for column in spec.table.columns])
        notes["action_columns"] = json.dumps(spec.table.actions, ensure_ascii=False)
    helper.set_model_props(model, notes)
    return shape_inference.infer_shapes(model) if batch else model


def _emit_action(graph: Graph, part: ActionSpec, result: Any, name: str) -> np.ndarray:
    """Returns an example of that output."""
    if names := getattr(part, "names", ()):
        known = np.array(names)
        known = known.astype(object) if known.dtype.kind == "U" else known
        graph.op("Gather", known, result, output=name)
        return np.zeros((), known.dtype)
    example = np.asarray(part.to_env(part.zeros()))
    graph.op("Cast", result, to=onnx_type(example.dtype), output=name)
    return example


def _failing_on(graph: Graph, faults: dict[str, Any], result: Any, part: str) -> str:
    """ONNX has no assertion. An index out of range is an error, and its message has the name of the node."""
    rows = graph.op("Range", np.int64(0), graph.reshape(graph.shape([BATCH]), []), np.int64(1))
    for message, fault in faults.items():
        rows = graph.op(
            "Add", rows, graph.op("Gather", [0], graph.cast(fault, np.int64), name=f"{message} {part}".strip())
        )
    return graph.op("Gather", result, rows)


def _session(content: bytes) -> Any:
    chosen = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at the import.
    runtime = import_extra("onnxruntime", "onnx")
    if not chosen:
        runtime.disable_telemetry_events()
    return runtime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _refuse_unless_equal(policy: CallablePolicy, inputs: FieldInputs, content: bytes, batch: int | None) -> None:
    spec, rng, count = policy.spec, np.random.default_rng(0), -(-_TRIALS // (batch or 1)) * (batch or 1)
    (feed, by_path), mask = inputs.trials(count, rng), spec.observation.mask
    feed |= {
        name: rng.uniform(-1, 1, (count, *port.shape)).astype(np.float32)
        for name, port in _other_ports(policy.actor).items()
    }
    if mask:
        masks = feed[MASK_INPUT] = feed[MASK_INPUT] > 0
        masks[np.ix_(~spec.discrete.has_legal(masks), np.cumsum([0, *spec.discrete.counts[:-1]]))] = True
        if mask.path:
            by_path[mask.path] = (
                np.stack([masks] * spec.observation.frame_stack, 1) if spec.observation.stack_shape else masks
            )
    with jax.default_matmul_precision("highest"):
        beside = feed[MASK_INPUT] if mask and not mask.path else None
        observations, agents = nested(by_path), None
        if team := spec.several:
            agents = np.array(team.agents)[observations.pop(AGENT)]
            observations = observations if team.sees_a_dict else observations[OBSERVATION]
        ours, memory = policy.step(observations, feed.get(MEMORY_INPUT), feed.get(REWARD_INPUT, 0.0), beside, agents)
    try:
        session = _session(content)
        # A free batch axis has to take one row as well as many.
        starts = range(0, count, batch) if batch else (0, 1)
        parts = ({name: x[start:stop] for name, x in feed.items()} for start, stop in pairwise([*starts, count]))
        theirs = [np.concatenate(output) for output in zip(*(session.run(None, part) for part in parts), strict=True)]
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"ONNX Runtime cannot run this policy: {error}") from error
    action = spec.action.from_named(dict(zip(spec.action.parts, theirs, strict=False)))
    remembers = memory is None or np.allclose(memory, theirs[-1], atol=_MEMORY_TOLERANCE)
    if len(theirs[0]) != count or not (remembers and same_actions(spec.action, ours, action)):
        raise ConfigError("in ONNX Runtime it acts differently, so it was not exported; does `act` mix a batch's rows?")
