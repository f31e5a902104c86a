"""The libraries' sparse kernels and the dense baseline.

Converting a pruned operand to the library's format is preparation. Every kernel allocates its output in the
call, as SciPy cannot do otherwise, and leaves it in the library's own format.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

from flopline.errors import Unsupported
from flopline.kernels import Call


def dense(a: Tensor, b: Tensor, *, grad: Tensor | None = None) -> Call:
    left, right = a.to_dense(), b.to_dense()
    if grad is None:
        return partial(torch.matmul, left, right)
    gradients = _forward_and_backward(torch.matmul, left, right, lambda out: grad)
    # Training a pruned layer densely must mask its gradient, or the zeros grow back.
    masks = [(x != 0).to(x.dtype) if given.is_sparse_csr else None for x, given in ((left, a), (right, b))]
    return lambda: tuple(g if mask is None else g.mul_(mask) for g, mask in zip(gradients(), masks, strict=True))


def torch_csr(a: Tensor, b: Tensor, *, grad: Tensor | None = None) -> Call:
    if grad is None:
        return partial(torch.matmul, a, b)
    if b.is_sparse_csr:
        raise Unsupported("torch has a backward pass for sparse@sparse only in COO; see torch_coo")
    return _forward_and_backward(_sparse_mm, a, b, lambda out: grad)


def torch_coo(a: Tensor, b: Tensor, *, grad: Tensor | None = None) -> Call:
    left, right = (x.to_sparse_coo().coalesce() if x.is_sparse_csr else x for x in (a, b))
    if grad is None:
        return partial(_sparse_mm, left, right)
    return _forward_and_backward(
        _sparse_mm, left, right, lambda out: grad.sparse_mask(out.detach()) if out.is_sparse else grad
    )


def scipy_csr(a: Tensor, b: Tensor) -> Call:
    if a.device.type != "cpu" or a.dtype not in (torch.float32, torch.float64):
        raise Unsupported("SciPy multiplies only float32 and float64, on the CPU")
    left, right = _for_scipy(a), _for_scipy(b)
    return lambda: left @ right


def _for_scipy(x: Tensor) -> Any:
    if not x.is_sparse_csr:
        return x.numpy()
    return csr_array((x.values().numpy(), x.col_indices().numpy(), x.crow_indices().numpy()), shape=x.shape)


def _sparse_mm(a: Tensor, b: Tensor) -> Tensor:
    # torch.sparse.mm, whose gradient stays sparse, refuses a vector.
    out: Tensor = torch.sparse.mm(a, b) if b.dim() == 2 else torch.sparse.mm(a, b[:, None])[:, 0]
    return out


def _forward_and_backward(
    multiply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, grad_of: Callable[[Tensor], Tensor]
) -> Call:
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()

    def call() -> tuple[Tensor, ...]:
        out = multiply(a, b)
        # Unlike backward(), this does not add to the gradients of earlier calls.
        return torch.autograd.grad(out, (a, b), grad_of(out))

    return call
