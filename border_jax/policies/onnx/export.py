"""A policy's ONNX file: raw observations in, the env's actions out. It is run and compared before it is kept."""

from functools import reduce
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from border_jax.agents.learner import Learner
from border_jax.errors import ConfigError
from border_jax.policies.export import same_actions
from border_jax.policies.onnx.convert import convert
from border_jax.policies.onnx.graph import onnx_type
from border_jax.policies.policy import Policy
from border_jax.spaces import MASK, VECTOR, Field
from border_jax.utils.files import replacing

VERSION = 1
_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime has read these since 1.14
_TRIALS = 128
_MASK_INPUT, _OUTPUT = "action_mask", "action"


def export_onnx(policy: Policy, path: Path) -> None:
    learner = Learner.of(policy._learner.agent.replace(compute_dtype="float32"), policy._learner.spec)
    exact = Policy(learner, policy._state, None, policy.opt_steps)
    content = _model(exact).SerializeToString()
    _refuse_unless_equal(exact, content)
    with replacing(path) as file:
        file.write(content)


def _input_name(field: Field) -> str:
    return field.name or "observation"


def _inputs(learner: Learner) -> dict[str, jax.ShapeDtypeStruct]:
    seen = learner.seen
    inputs = {
        _input_name(field): jax.ShapeDtypeStruct(
            seen.stack_shape + field.shape, "int64" if field.categories else field.dtype
        )
        for field in seen.fields
    }
    if _OUTPUT in inputs or (seen.mask and _MASK_INPUT in inputs and seen.mask.name != _MASK_INPUT):
        raise ConfigError(f"its observation has a key {_OUTPUT!r} or {_MASK_INPUT!r}, which ONNX needs for another use")
    return inputs | ({_MASK_INPUT: jax.ShapeDtypeStruct(seen.mask.shape, bool)} if seen.mask else {})


def _model(policy: Policy) -> Any:
    learner, inputs = policy._learner, _inputs(policy._learner)
    observation, space = learner.spec.observation, learner.spec.action

    def act(*arrays: Any) -> Any:
        given, named = dict(zip(inputs, arrays, strict=True)), observation.named(observation.zeros())
        for field in learner.seen.fields:
            shape = observation.stack_shape + field.shape
            named[field.name] = field.encode(jnp.broadcast_to(given[_input_name(field)], shape), jnp)
        if observation.mask:
            named[MASK] = jnp.broadcast_to(given[_MASK_INPUT], named[MASK].shape).astype(np.uint8)
        obs = jax.tree.map(lambda part: part[None], observation.from_named(named, jnp))
        return space.to_env(learner.act(policy._state, obs)[0], jnp)

    graph, action = convert(act, inputs)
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


def _refuse_unless_equal(policy: Policy, content: bytes) -> None:
    feed, raw = _trials(policy)
    mask, space = policy._learner.seen.mask, policy._learner.spec.action
    with jax.default_matmul_precision("highest"):
        ours = policy(raw, action_mask=feed[_MASK_INPUT] if mask and not mask.path else None)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (theirs,), (first,) = (session.run(None, {name: x[:size] for name, x in feed.items()}) for size in (None, 1))
    except Exception as error:
        raise ConfigError(f"ONNX Runtime cannot run this policy: {error}") from error
    if first.shape != theirs[:1].shape or not same_actions(space, ours, theirs):
        raise ConfigError("in ONNX Runtime it acts differently, so it was not exported; does `act` mix a batch's rows?")


def _trials(policy: Policy) -> tuple[dict[str, np.ndarray], Any]:
    """Random observations by input, and the same as the policy takes them."""
    learner, scaling, rng = policy._learner, policy._state.normalizer, np.random.default_rng(0)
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
    by_name = {_input_name(field): values for field, values in feed.items()}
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
