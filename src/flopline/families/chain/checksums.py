"""Checksums that stand in for a chain's output, on devices whose calls must copy their output back to the host."""

import torch
from torch import Tensor


def checksums(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row sums and column sums of x, of shape [batch, n, n], so that every element counts in two sums.

    The signs alternate, or a column's sum would be mostly bias. The sums are scaled to the magnitude of one element.
    """
    n = x.shape[-1]
    signs = torch.tensor([(-1) ** i / int(n) ** 0.5 for i in range(n)], dtype=x.dtype, device=x.device)
    return (x * signs).sum(-1), (x * signs[:, None]).sum(-2)
