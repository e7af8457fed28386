"""Exports to ONNX, run in ONNX Runtime."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import border_jax as bj
from border_jax.learner.learner import Learner
from border_jax.spaces import ActionSpec, Field, ObservationSpec, Spec
from tests.agents.reference import random_like
from tests.agents.test_networks import Normed, NormedNNX
from tests.policies.test_export import CASES, CHOICES, TORQUES, VECTOR

onnxruntime = pytest.importorskip("onnxruntime")
from border_jax.policies.export.onnx.export import export_onnx  # noqa: E402

CAMERA = spaces.Dict(camera=spaces.Box(0, 255, (3, 40, 44), np.uint8), joints=VECTOR)
SEVERAL = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-1, 0]])


class Everything(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.GroupNorm(2)(nn.Conv(4, (3, 3), 2, "SAME", feature_group_count=1)(x))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME") + nn.avg_pool(x, (2, 2), (2, 2))
        tokens = x.reshape(len(x), -1, 4)[:, ::-2]
        tokens += nn.MultiHeadDotProductAttention(2)(tokens) + nn.Embed(4, 4)(tokens.argmax(-1))
        picked = jnp.take_along_axis(tokens, tokens.argmin(1, keepdims=True), 1)[:, 0]
        one, other = jnp.split(jnp.pad(tokens.cumsum(1).mean(1) + picked, [(0, 0), (1, 1)]), 2, -1)
        return jnp.stack([nn.softplus(one), nn.gelu(other, False), nn.leaky_relu(one) ** 3], -1).reshape(len(x), -1) / 9


@dataclass(frozen=True, kw_only=True)
class Contrary(bj.DQN):
    def act(self, policy, obs):
        return self.critic(policy, obs).argmin(-1)


MORE = {
    "flashsac": (bj.FlashSAC(hidden=(8, 8)), VECTOR, None, 1, TORQUES),
    "tqc": (bj.TQC(hidden=(8,), actor_obs_keys=("joints",), normalize_obs=True), CAMERA, None, 2, TORQUES),
    "rebrac": (bj.ReBRAC(hidden=(8,), compute_dtype="bfloat16"), VECTOR, None, 1, TORQUES),
    "images": (bj.DQN(hidden=(8,)), CAMERA, None, 2, CHOICES),
    "shared": (bj.SAC(hidden=(8,), share_encoder=True, encoder=Normed()), CAMERA, None, 1, TORQUES),
    "nnx": (bj.TD3(network=NormedNNX), spaces.Box(-3, 3, (2,)), None, 1, TORQUES),
    "own network": (bj.TD3(network=Everything()), spaces.Box(0, 255, (8, 8, 3), np.uint8), None, 1, TORQUES),
    "own agent": (Contrary(hidden=(8,)), VECTOR, None, 1, CHOICES),
    "masked": (bj.DQN(hidden=(8,)), VECTOR, None, 2, CHOICES),
    "masked joint": (bj.IQN(hidden=(8,)), VECTOR, None, 1, SEVERAL),
    "masked branches": (bj.BC(hidden=(8,), branches=True), VECTOR, None, 1, SEVERAL),
}


def make_policy(agent, observations, obs_keys, stack, actions, masked=False):
    action = ActionSpec.of(actions)
    mask = Field((), (action.size,), "uint8") if masked else None
    learner = Learner.of(agent, Spec(replace(ObservationSpec.of(observations, obs_keys, stack), mask=mask), action))

    def settled(path, x):
        name = jax.tree_util.keystr(path)
        x = x / 20 if "bias" in name else x  # or one action would be the best everywhere
        return abs(x) + 0.5 if "var" in name or "deviation" in name else x / max(1, np.prod(x.shape[:-1]) / 8) ** 0.5

    state = jax.tree.map_with_path(lambda *leaf: np.float32(settled(*leaf)), random_like(learner.policy_shape()))
    return bj.Policy(learner, state, None, 7)


@pytest.mark.parametrize("name", [*CASES, *MORE])
def test_it_acts_as_the_policy_does_on_samples_of_the_envs_spaces(name):
    agent, observations, _, stack, actions = case = (CASES | MORE)[name]
    export_onnx(make_policy(*case, masked="masked" in name), Path("policy.onnx"))
    policy = make_policy(agent.replace(compute_dtype="float32"), *case[1:], masked="masked" in name)
    session, rng = onnxruntime.InferenceSession("policy.onnx"), np.random.default_rng(1)
    observations.seed(0)
    raw = jax.tree.map(
        lambda *x: np.reshape(x, (128, *[stack] * (stack > 1), *np.shape(x[0]))),
        *(observations.sample() for _ in range(128 * stack)),
    )
    parts = {
        jax.tree_util.keystr(path, simple=True, separator="/") or "observation": x
        for path, x in jax.tree.leaves_with_path(raw)
    }
    if "masked" in name:
        parts["action_mask"] = rng.random((128, policy.learner.spec.action.size)) < 0.6
        parts["action_mask"][:, [0, 2, 5, 9]] = True
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8, "tensor(bool)": bool}
    feed = {port.name: parts[port.name].astype(types[port.type]) for port in session.get_inputs()}
    (theirs,), ours = session.run(["action"], feed), policy(raw, action_mask=parts.get("action_mask"))
    assert (theirs.dtype, theirs.shape) == (actions.dtype, (128, *actions.shape)) and len(np.unique(ours)) > 1
    np.testing.assert_allclose(theirs, ours, atol=2e-4)
    assert name != "tqc" or list(feed) == ["joints"]


@pytest.mark.parametrize(
    ("function", "message"),
    [(jnp.sort, "operation sort, which cannot be exported"), (lambda x: 9 * (x - x.mean(0)), "acts differently")],
)
def test_what_cannot_be_exported_is_refused_by_name_and_leaves_no_file(function, message):
    class Odd(nn.Module):
        def __call__(self, x, train):
            return function(x)

    with pytest.raises(bj.ConfigError, match=message):
        export_onnx(make_policy(bj.TD3(network=Odd()), VECTOR, None, 1, TORQUES), Path("policy.onnx"))
    assert not list(Path().iterdir())


_MAIN = """
#include <stdio.h>
#include "policy.c"
int main(void) {
    float observation[1][3];
    %s action[1]%s;
    while (fread(observation, sizeof observation, 1, stdin)) {
        model(observation, action);
        fwrite(action, sizeof action, 1, stdout);
    }
}
"""


@pytest.mark.parametrize(
    ("agent", "actions", "output"),
    [
        (bj.DQN(activation="silu", dueling=True, robust_scaling=True), spaces.Discrete(5), ("int64_t", "")),
        (bj.SAC(activation="silu", zoom_actions=True), spaces.Box(-2, 9, (2,)), ("float", "[2]")),
    ],
    ids=["dqn", "sac"],
)
def test_with_fixed_shapes_it_compiles_to_c_and_acts_the_same(agent, actions, output):
    pytest.importorskip("emx_onnx_cgen")
    if not shutil.which("cc"):
        pytest.skip("this needs a C compiler")
    policy = make_policy(agent, spaces.Box(-9, 9, (3,)), None, 1, actions)
    export_onnx(policy, Path("policy.onnx"), batch=1)
    subprocess.run([sys.executable, "-m", "emx_onnx_cgen", "compile", "policy.onnx", "policy.c"], check=True)
    Path("main.c").write_text(_MAIN % output)
    subprocess.run(["cc", "main.c", "-o", "act", "-lm"], check=True)
    observations = np.float32(np.random.default_rng(0).normal(size=(200, 3)) * 3)
    expected = policy(observations)
    answers = np.frombuffer(subprocess.check_output(["./act"], input=observations.tobytes()), expected.dtype)
    assert len(np.unique(answers)) > 1
    np.testing.assert_allclose(answers.reshape(expected.shape), expected, atol=1e-4)
