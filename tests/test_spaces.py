import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from border_jax.spaces import ActionSpec, ObservationSpec, Spec

ODD_SPACES = [
    spaces.Box(-1, 1, ()),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-5, 5, (2,), np.int64),
    spaces.Box(0, 1, (3,), bool),
    spaces.Box(0, 255, (128,), np.uint8),
    spaces.Discrete(1),
    spaces.Discrete(300, start=-7),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 0]]),
    spaces.MultiBinary([2, 3]),
    spaces.Dict(
        b=spaces.Tuple([spaces.Discrete(2), spaces.Dict(z=spaces.Box(-1, 1, (1,)), y=spaces.MultiBinary(2))]),
        a=spaces.Box(0, 255, (2,), np.uint8),
    ),
]


def flatten(space, value):
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(space[key], value[key]) for key in sorted(space)])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([flatten(*pair) for pair in zip(space, value, strict=True)])
    return np.float32(spaces.flatten(space, value))


@pytest.mark.parametrize("space", ODD_SPACES, ids=lambda space: str(space)[:40])
def test_vectors_equal_gymnasiums_flattening_alone_in_batches_and_in_jax(space):
    spec, batched = ObservationSpec.of(space), batch_space(space, 5)
    batched.seed(0)
    batch = batched.sample()
    singles = list(iterate(batched, batch))
    expected = np.array([flatten(space, single) for single in singles])
    for encoded in (
        spec.encode(batch),
        np.array([spec.encode(single) for single in singles]),
        np.array(jax.jit(lambda batch: spec.encode(batch, jnp))(batch)),
    ):
        assert (encoded.dtype, encoded.shape[1:]) == (spec.zeros().dtype, spec.zeros().shape)
        np.testing.assert_array_equal(spec.network_input(encoded), expected)
    whole = Spec(spec, ActionSpec.of(spaces.Box(-1, 2, (2, 1))))
    assert Spec.from_dict(json.loads(json.dumps(whole.to_dict()))) == whole


@pytest.mark.parametrize(
    ("shape", "channels_last"),
    [((4, 84, 84), (1, 2, 0)), ((84, 84, 4), (0, 1, 2)), ((3, 40, 50), (1, 2, 0)), ((84, 84), (0, 1, 2))],
)
@pytest.mark.parametrize("stack", [1, 2])
def test_images_stay_bytes_and_reach_the_network_scaled_with_channels_last(shape, channels_last, stack):
    spec = ObservationSpec.of(spaces.Box(0, 255, shape, np.uint8), frame_stack=stack)
    frames = np.random.default_rng(0).integers(256, size=(stack, *shape), dtype=np.uint8)
    encoded = spec.encode(frames if stack > 1 else frames[0])
    expected = np.concatenate([np.atleast_3d(frame).transpose(channels_last) for frame in frames], -1) / 255
    assert encoded.dtype == np.uint8
    np.testing.assert_allclose(spec.network_input(encoded[None])[0], expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_minatar_is_an_image_that_is_not_divided_by_255(dtype):
    spec = ObservationSpec.of(spaces.Box(0, 1, (10, 10, 4), dtype))
    seen = spec.network_input(spec.encode(np.ones((1, 10, 10, 4), dtype)))
    assert seen.shape == (1, 10, 10, 4) and (seen == 1).all()


def test_obs_keys_choose_and_order():
    space = spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Text(3), c=spaces.Box(0, 9, (2,)))
    assert ObservationSpec.of(space, ["c", "a"]).encode({"a": [1], "c": [2, 3]}).tolist() == [2, 3, 1]


@pytest.mark.parametrize("value", [-2, 2])
def test_a_value_outside_a_discrete_space_is_an_error(value):
    with pytest.raises(ValueError, match="'cell' is outside its discrete space"):
        ObservationSpec.of(spaces.Dict(cell=spaces.Discrete(3, start=-1))).encode({"cell": value})


def test_actions_are_rescaled_to_each_dimensions_bounds_and_back():
    spec = ActionSpec.of(spaces.Box(np.float32([0, -1]), np.float32([1, 3])))
    outputs, expected = np.float32([[-1, -1], [0, 0], [1, 1]]), [[0, -1], [0.5, 1], [1, 3]]
    assert spec.to_env(outputs).tolist() == spec.to_env(outputs, jnp).tolist() == expected
    assert spec.from_env(np.array(expected)).tolist() == outputs.tolist()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-0.1, 0.7, ()),
        spaces.Box(0.1, 0.3, (2, 3), np.float64),
        spaces.Box(-0.1, 0.7, (2,), np.float16),
        spaces.Box(0, 7, (2,), np.int32),
        spaces.Box(np.float32([2, -3e38]), np.float32([2, 3e38])),
    ],
    ids=str,
)
def test_the_env_gets_members_of_its_action_space(space):
    spec = ActionSpec.of(space)
    for output in (-1, -0.3, 0.999, 1):
        action = spec.to_env(np.full(spec.size, output, np.float32))
        assert action.dtype == space.dtype and space.contains(action)


def test_decoding_gives_a_rule_tuples_where_the_env_has_them():
    space = spaces.Dict(pair=spaces.Tuple([spaces.Discrete(3, start=4), spaces.Box(0, 1, (2,))]))
    spec = ObservationSpec.of(space)
    choice, amounts = spec.decode(spec.encode({"pair": (5, [0.25, 0.5])}))["pair"]
    assert (choice, amounts.tolist()) == (5, [0.25, 0.5])
