"""A policy's ONNX file: raw observations in, the env's actions out. It is run and compared before it is kept."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import TensorProto, helper

from border_jax.agents.learner import Learner
from border_jax.errors import ConfigError, import_extra
from border_jax.policies.export import same_actions
from border_jax.policies.onnx.convert import convert
from border_jax.policies.onnx.graph import BATCH, Graph, onnx_type
from border_jax.policies.policy import Policy
from border_jax.spaces import MASK, VECTOR, Field
from border_jax.utils.files import replacing

VERSION = 1
_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime has read these since 1.14
_TRIALS = 128
_MASK_INPUT, _OUTPUT = "action_mask", "action"
_REFUSALS = ("an observation is NaN, infinite, or outside its discrete space", "an action_mask allows no action")


def export_onnx(policy: Policy, path: Path) -> None:
    policy.refuse_memory("be exported")
    exact = policy.in_float32()
    content = _model(exact).SerializeToString()
    _refuse_unless_equal(exact, content)
    with replacing(path) as file:
        file.write(content)


def _input_name(field: Field, mask: Field | None) -> str:
    """A key that another port has, or that a value inside the graph could have, is put under `observation/`."""
    taken = field.name == _OUTPUT or (field.name == _MASK_INPUT and mask and mask.name != _MASK_INPUT)
    return f"observation/{field.name}" if taken or field.name.startswith("%") else field.name or "observation"


def _inputs(learner: Learner) -> dict[str, jax.ShapeDtypeStruct]:
    seen = learner.seen
    inputs = {
        _input_name(field, seen.mask): jax.ShapeDtypeStruct(
            seen.stack_shape + field.shape, "int64" if field.categories else field.dtype
        )
        for field in seen.fields
    }
    return inputs | ({_MASK_INPUT: jax.ShapeDtypeStruct(seen.mask.shape, bool)} if seen.mask else {})


def _model(policy: Policy) -> Any:
    learner, inputs = policy.learner, _inputs(policy.learner)
    observation, space = learner.spec.observation, learner.spec.action

    def act(*arrays: Any) -> Any:
        given, named = dict(zip(inputs, arrays, strict=True)), observation.named(observation.zeros())
        readable = playable = jnp.array(True)
        for field in learner.seen.fields:
            value = jnp.broadcast_to(given[_input_name(field, observation.mask)], observation.stack_shape + field.shape)
            named[field.name] = encoded = field.encode(value, jnp)
            readable &= (encoded.sum(dtype=np.int32) == value.size) if field.categories else jnp.isfinite(value).all()
        if observation.mask:
            named[MASK] = jnp.broadcast_to(given[_MASK_INPUT], named[MASK].shape).astype(np.uint8)
            playable &= learner.spec.choices.has_legal(given[_MASK_INPUT].astype(np.int32))
        obs = jax.tree.map(lambda part: part[None], observation.from_named(named, jnp))
        return space.to_env(learner.act(policy.state, obs)[0], jnp), ~readable, ~playable

    graph, (action, *faults) = convert(act, inputs)
    action = _failing_on(graph, dict(zip(_REFUSALS, faults, strict=True)), action)
    example = np.asarray(space.to_env(space.zeros()))
    if names := getattr(space, "names", ()):
        graph.op("Gather", np.array(names, object), action, output=_OUTPUT)
    else:
        graph.op("Cast", action, to=onnx_type(example.dtype), output=_OUTPUT)
    ports = [
        helper.make_tensor_value_info(name, onnx_type(one.dtype), ["batch", *one.shape]) for name, one in inputs.items()
    ]
    kind = TensorProto.STRING if names else onnx_type(example.dtype)
    output = helper.make_tensor_value_info(_OUTPUT, kind, ["batch", *example.shape])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", ports, [output], graph.weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="border-jax",
    )
    helper.set_model_props(model, {"border_jax_version": str(VERSION), "opt_steps": str(policy.opt_steps)})
    return model


def _failing_on(graph: Graph, faults: dict[str, Any], result: Any) -> str:
    """ONNX has no assertion. An index out of range is an error, and its message has the name of the node."""
    rows = graph.op("Range", np.int64(0), graph.reshape(graph.shape([BATCH]), []), np.int64(1))
    for message, fault in faults.items():
        rows = graph.op("Add", rows, graph.op("Gather", [0], graph.cast(fault, np.int64), name=message))
    return graph.op("Gather", result, rows)


def _session(content: bytes) -> Any:
    chosen = "ORT_DISABLE_TELEMETRY" in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read at the import
    runtime = import_extra("onnxruntime", "onnx")
    if not chosen:
        runtime.disable_telemetry_events()
    return runtime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _refuse_unless_equal(policy: Policy, content: bytes) -> None:
    feed, raw = _trials(policy)
    mask, space = policy.learner.seen.mask, policy.learner.spec.action
    with jax.default_matmul_precision("highest"):
        ours = policy(raw, action_mask=feed[_MASK_INPUT] if mask and not mask.path else None)
    try:
        session = _session(content)
        (theirs,), (first,) = (session.run(None, {name: x[:size] for name, x in feed.items()}) for size in (None, 1))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"ONNX Runtime cannot run this policy: {error}") from error
    if first.shape != theirs[:1].shape or not same_actions(space, ours, theirs):
        raise ConfigError("in ONNX Runtime it acts differently, so it was not exported; does `act` mix a batch's rows?")


def _trials(policy: Policy) -> tuple[dict[str, np.ndarray], Any]:
    """Random observations by input, and the same as the policy takes them."""
    learner, scaling, rng = policy.learner, policy.state.normalizer, np.random.default_rng(0)
    observation, seen, feed = learner.spec.observation, learner.seen, {}
    stored = jax.tree.map(lambda zero: rng.normal(size=(_TRIALS, *zero.shape)), observation.split(observation.zeros()))
    if scaling:
        mean, deviation = (np.asarray(x).reshape(stored[VECTOR].shape[1:]) for x in (scaling.mean, scaling.deviation))
        stored[VECTOR] = mean + deviation * stored[VECTOR]
    for field in seen.fields:
        shape = (_TRIALS, *seen.stack_shape, *field.shape)
        if field.categories:
            feed[field] = np.reshape(field.starts, field.shape) + rng.integers(
                np.reshape(field.categories, field.shape), size=shape
            )
        elif field.dtype == "uint8" or field.scale != 1:
            feed[field] = rng.integers(2 if field.scale == 1 else 256, size=shape).astype(field.dtype)
        else:
            feed[field] = observation.named(observation.join(stored))[field.name].reshape(shape).astype(field.dtype)
    by_name = {_input_name(field, seen.mask): values for field, values in feed.items()}
    if seen.mask:
        first_choices = np.cumsum([0, *learner.spec.choices.counts[:-1]])
        masks = by_name[_MASK_INPUT] = rng.random((_TRIALS, seen.mask.size)) < 0.5
        masks[np.ix_(~learner.spec.choices.has_legal(masks), first_choices)] = True
        if seen.mask.path:
            stacked = np.stack([masks] * seen.frame_stack, 1) if seen.stack_shape else masks
            feed |= dict.fromkeys([seen.mask, *(field for field in feed if field.path == seen.mask.path)], stacked)
    raw: dict[Any, Any] = {}
    for field, values in feed.items():
        *parents, last = (None, *field.path)
        reduce(lambda level, step: level.setdefault(step, {}), parents, raw)[last] = values
    return by_name, raw[None]
