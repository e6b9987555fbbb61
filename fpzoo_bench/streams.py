"""Random numbers as a pure function of a key for each image.

torch's generators give one stream for a whole batch. Hashing (key, position) instead gives each
image its own stream, in a few batched operations and with the same bits on every device.
"""

import hashlib
import math

import torch
from torch import Tensor


def key_of(*parts: object) -> int:
    """A signed 64-bit key for any values."""
    digest = hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def next_key(keys: Tensor) -> Tensor:
    return keys * 6364136223846793005 + 1442695040888963407  # Knuth's 64-bit congruence


def uniform(keys: Tensor, *shape: int) -> Tensor:
    """Draws of shape (len(keys), *shape), strictly between 0 and 1."""
    position = torch.arange(math.prod(shape), dtype=torch.int32, device=keys.device) * 0x61C88647
    bits = (position ^ (position >> 16) & 0xFFFF) ^ (keys >> 32).int()[:, None]
    bits *= 0x21F0AAAD
    bits ^= (bits >> 15).bitwise_and_(0x1FFFF)
    bits += keys.int()[:, None]
    bits *= 0x735A2D97
    bits ^= (bits >> 15).bitwise_and_(0x1FFFF)
    bits *= 0x2C1B3C6D
    return (bits >> 9).float().add_(2**22 + 0.5).mul_(2**-23).view(len(keys), *shape)


def normal(keys: Tensor, *shape: int) -> Tensor:
    return uniform(keys, *shape).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))


def branch(keys: Tensor, number: Tensor | int) -> Tensor:
    """Keys for the numbered side streams of `keys`."""
    mixed = next_key(keys + number)
    return next_key(mixed ^ (mixed >> 29))
