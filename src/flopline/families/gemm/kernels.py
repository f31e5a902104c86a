"""Dense kernels."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from flopline.errors import Unsupported
from flopline.kernels import Call


def torch_matmul(a: Tensor, b: Tensor, *, form: str) -> Call:
    if form == "linear":
        return partial(torch.nn.functional.linear, a, b.mT)
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    return partial(torch.bmm if form == "bmm" else torch.mm, a, b, out=out)


def numpy_matmul(a: Tensor, b: Tensor) -> Call:
    if a.device.type != "cpu" or a.dtype not in (torch.float32, torch.float64):
        raise Unsupported("NumPy's BLAS multiplies only float32 and float64, on the CPU")
    out = a.new_empty(*a.shape[:-1], b.shape[-1])
    # Given a stack and one matrix, NumPy would multiply the stack's members one by one.
    rows, out_rows = (a.flatten(0, -2), out.flatten(0, -2)) if b.dim() == 2 else (a, out)
    left, right, target = rows.numpy(), b.numpy(), out_rows.numpy()

    def call() -> Tensor:
        np.matmul(left, right, out=target)
        return out

    return call
