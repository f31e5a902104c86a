"""A linear layer whose weight is quantised to 4 bits, with two values in each byte and a scale for each group.

flopline run family=examples.int4_linear.int4_linear 'kernels=[reference,examples.int4_linear.unpacked_once]'
"""

import torch

import flopline

GROUP = 32  # This many neighbouring weights of a row share one scale.
ZERO_POINT = 8


def inputs(*, tokens, width, hidden, dtype):
    x = torch.randn(tokens, width, dtype=dtype)
    packed = torch.randint(256, (hidden, width // 2), dtype=torch.uint8)
    scales = (torch.rand(hidden, width // GROUP) / 16 + 1 / 32).to(dtype)
    return x, packed, scales


def dequantize(packed, scales, zero_point=ZERO_POINT):
    """Each byte holds an even column in its low half, and the next column in its high half."""
    values = torch.stack([packed & 0xF, packed >> 4], dim=-1).flatten(1).to(scales.dtype) - zero_point
    return values * scales.repeat_interleave(GROUP, dim=1)


def reference(x, packed, scales):
    return x @ dequantize(packed, scales).T


int4_linear = flopline.Operation(
    inputs,
    reference,
    cases=[{"tokens": tokens, "width": 512, "hidden": 256} for tokens in (1, 64)],
    static=["packed", "scales"],
)


def unpacked_once(x, packed, scales):
    """The weight is static, so it may be unpacked before the timing."""
    weight = dequantize(packed, scales)
    return lambda: torch.nn.functional.linear(x, weight)


# Flopline calls each of the following kernels `wrong`.


def swapped_halves_in_the_last_byte(x, packed, scales):
    packed = packed.clone()
    packed[:, -1] = (packed[:, -1] >> 4) | (packed[:, -1] << 4)
    return unpacked_once(x, packed, scales)


def symmetric_zero_point(x, packed, scales):
    return x @ dequantize(packed, scales, zero_point=7.5).T


def multiplies_while_it_prepares(x, packed, scales):
    """`x` is not static, so the timed call must read it."""
    return reference(x, packed, scales).clone
