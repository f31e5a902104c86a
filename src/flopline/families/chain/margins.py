"""A chain's output in short, for devices whose calls must send it back to the host."""

import torch
from torch import Tensor


def margins(x: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, n, n] -> the sums along each row and each column, so that every element counts in two.

    The signs alternate, or a column's sum would be mostly bias. The sums are scaled to an element's size.
    """
    n = x.shape[-1]
    signs = torch.tensor([(-1) ** i / int(n) ** 0.5 for i in range(n)], dtype=x.dtype, device=x.device)
    return (x * signs).sum(-1), (x * signs[:, None]).sum(-2)
