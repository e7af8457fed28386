"""Random keys that are cheap inside a compiled loop.

On a CPU, each `split`, `fold_in` and draw of JAX's default keys is a small loop of its own, and
together they take a third of a small update. These keys draw the very same Threefry bits, unrolled
so that XLA fuses them. Threefry gives independent streams for any two keys, however alike (Salmon
et al., 2011), so deriving a key only has to avoid collisions, and two Feistel rounds do that.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

from border_jax.core.types import Array, Key

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
_GOLDEN = np.uint32(0x9E3779B9)


def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, on the block (0, counter)."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    x, y = jnp.broadcast_to(keys[0], counter.shape), counter + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = lax.add(x, y)
            y = lax.bitwise_or(lax.shift_left(y, np.uint32(bits)), lax.shift_right_logical(y, np.uint32(32 - bits)))
            y = lax.bitwise_xor(x, y)
        x, y = lax.add(x, keys[group % 3]), lax.add(y, keys[(group + 1) % 3] + np.uint32(group))
    return x, y


def _scramble(x: Array) -> Array:
    """MurmurHash3's finaliser, a bijection in which each bit reaches all others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


@jax.jit
def _fold_in(key: Array, data: Array) -> Array:
    left = key[0] ^ _scramble(key[1] + (data.astype(np.uint32) + 1) * _GOLDEN)
    return jnp.stack([left, key[1] ^ _scramble(left + _GOLDEN)], axis=-1)


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    x, y = _threefry(key, _counters(shape))
    return x.astype(np.uint64) << 32 | y if width == 64 else (x ^ y).astype(f"uint{width}")


_FUSED: Any = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(np.zeros(2, np.uint32), seed),
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    fold_in=_fold_in,
    random_bits=jax.jit(_random_bits, static_argnums=(1, 2)),
    name="border_jax_threefry",
    tag="fused",
)


def root_key(seed: Any) -> Key:
    return jax.random.key(jnp.asarray(seed, np.uint32), impl=_FUSED)


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def key_data(array: Any) -> Any:
    """The integers of a typed key, and any other array as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def fused_key(key: Key | Array) -> Key:
    """Make a key from a Threefry key, or from its two integers."""
    return jax.random.wrap_key_data(key_data(key), impl=_FUSED)


def standard_key(key: Key) -> Key:
    """Return a key of JAX's usual kind, for users' environments: a few of JAX's samplers, and Orbax, take only its own
    keys.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
