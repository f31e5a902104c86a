"""A user's operations and kernels."""

from pathlib import Path

import torch

import flopline


def inputs(*, heads, seq, dim, dtype):
    return [torch.randn(1, heads, seq, dim, dtype=dtype) for _ in range(3)]


def reference(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


attention = flopline.Operation(inputs, reference, cases=[{"heads": 2, "seq": seq, "dim": 8} for seq in (16, 32)])


def fused(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def unscaled(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def logs(q, k, v, *, block=1):
    """Note each case that is prepared, and fail while the file `fail` names it."""
    with Path("log").open("a") as log:
        print(q.shape[2], file=log)
    if Path("fail").exists() and Path("fail").read_text() == str(q.shape[2]):
        raise RuntimeError("told to fail")
    return lambda: fused(q, k, v)
