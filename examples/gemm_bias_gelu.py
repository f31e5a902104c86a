"""A GEMM with a fused epilogue: gelu(x @ weight.T + bias).

flopline run family=examples.gemm_bias_gelu.gemm_bias_gelu 'kernels=[reference,examples.gemm_bias_gelu.fused]'
"""

import torch
from torch.nn.functional import gelu

import flopline


def inputs(*, tokens, width, hidden, dtype):
    x = torch.randn(tokens, width, dtype=dtype)
    # The weight is scaled as in a real layer, so that GELU sees values on both sides of its bend.
    weight = torch.randn(hidden, width, dtype=dtype) / width**0.5
    return x, weight, torch.randn(hidden, dtype=dtype)


def reference(x, weight, bias):
    return gelu(x @ weight.T + bias)


gemm_bias_gelu = flopline.Operation(
    inputs,
    reference,
    cases=[{"tokens": tokens, "width": 256, "hidden": 1000} for tokens in (16, 256)],
    static=["weight", "bias"],
)


def fused(x, weight, bias):
    """Transpose the static weight once, and return the call to time, which adds the bias inside the GEMM."""
    transposed = weight.T.contiguous()
    return lambda: gelu(torch.addmm(bias, x, transposed))


# Flopline calls each of the following kernels `wrong`.


def tanh_approximation(x, weight, bias):
    """This is another function, which differs from GELU by less than 0.001 anywhere."""
    return gelu(torch.addmm(bias, x, weight.T), approximate="tanh")


def no_bias_in_the_last_tile(x, weight, bias):
    """Only whole tiles of 64 columns get their bias."""
    whole = len(bias) // 64 * 64
    product = x @ weight.T
    product[:, :whole] += bias[:whole]
    return gelu(product)


def multiplies_in_half_precision(x, weight, bias):
    return gelu(x.half().to(x.dtype) @ weight.half().to(x.dtype).T + bias)
