"""Causal attention with two outputs: the values, and the log-sum-exp that a backward pass needs.

flopline run family=examples.attention.attention 'kernels=[reference,examples.attention.flash]' options.block=64
"""

import torch

import flopline


def inputs(*, heads, seq, dim, dtype):
    return [torch.randn(heads, seq, dim, dtype=dtype) for _ in range(3)]


def reference(q, k, v):
    future = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool, device=q.device).triu(1)
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def causal_flops(*, heads, seq, dim):
    """Only half of the square is useful work, though the reference computes all of it."""
    return 2 * heads * seq * (seq + 1) * dim


attention = flopline.Operation(
    inputs, reference, cases=[{"heads": 4, "seq": seq, "dim": 64} for seq in (100, 256)], flops=causal_flops
)


def flash(q, k, v, *, block=32, look_ahead=0):
    """Go through the keys in blocks, keeping each query's running log-sum-exp, as FlashAttention does."""
    positions = torch.arange(q.shape[1], device=q.device)
    scaled = q.float() / q.shape[-1] ** 0.5
    values, log_sums = torch.zeros_like(scaled), scaled.new_full(q.shape[:2], -torch.inf)
    for start in range(0, q.shape[1], block):
        keys = slice(start, start + block)
        scores = scaled[:, start:] @ k[:, keys].float().mT
        scores.masked_fill_(positions[keys] > positions[start:, None] + look_ahead, -torch.inf)
        updated = torch.logaddexp(log_sums[:, start:], scores.logsumexp(-1))
        values[:, start:] *= (log_sums[:, start:] - updated).exp()[..., None]
        values[:, start:] += (scores - updated[..., None]).exp() @ v[:, keys].float()
        log_sums[:, start:] = updated
    return values.to(q.dtype), log_sums.to(q.dtype)


# Flopline calls each of the following kernels `wrong`.


def sees_the_next_token(q, k, v):
    return flash(q, k, v, look_ahead=1)


def log_sums_in_base_two(q, k, v):
    """The first output is right, and only the second is not."""
    values, log_sums = flash(q, k, v)
    return values, log_sums * 1.442695


def scales_by_one_dimension_too_few(q, k, v):
    return flash(q * (q.shape[-1] / (q.shape[-1] - 1)) ** 0.5, k, v)
