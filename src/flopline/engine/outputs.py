"""Handling what a kernel takes and returns: converting it, fingerprinting it and poisoning it."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from flopline.errors import WrongOutput

HASH_STEP_BYTES = 2**25


def as_tensors(output: Any) -> Any:
    """NumPy and SciPy results as torch tensors, on the same memory where possible."""
    if isinstance(output, tuple | list):
        return tuple(as_tensors(part) for part in output)
    if isinstance(output, Tensor):
        return output.detach()
    if isinstance(output, np.ndarray) and output.dtype.kind in "fiub":
        shareable = output.flags.writeable and min(output.strides, default=0) >= 0
        return torch.from_numpy(np.asarray(output) if shareable else output.copy())
    if hasattr(output, "tocsr"):
        csr = output.tocsr()
        arrays = (torch.from_numpy(array) for array in (csr.indptr, csr.indices, csr.data))
        return torch.sparse_csr_tensor(*arrays, size=csr.shape, check_invariants=False)  # type: ignore[misc,arg-type]
    raise WrongOutput(f"the call returned {type(output).__name__}, not a tensor or an array of numbers")


def mapped(function: Callable[[Tensor], Tensor], output: Any) -> Any:
    return tuple(mapped(function, part) for part in output) if isinstance(output, tuple) else function(output)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _tensors(part)


def _arrays(tensor: Tensor) -> tuple[Tensor, ...]:
    """The dense arrays behind a tensor, its values first."""
    if tensor.layout == torch.strided:
        return (tensor,)
    if tensor.layout == torch.sparse_coo:
        return tensor._values(), tensor._indices()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.values(), tensor.crow_indices(), tensor.col_indices()
    return tensor.values(), tensor.ccol_indices(), tensor.row_indices()


def fingerprint(value: Any) -> str:
    """Equal only for tensors that are the same bit for bit."""
    state = xxhash.xxh3_128()
    for tensor in _tensors(value):
        for array in _arrays(tensor):
            state.update(repr((tensor.shape, array.shape, array.stride(), array.dtype)).encode())
            array = array if array.is_cuda else array.cpu()
            as_stored = array.permute(sorted(range(array.dim()), key=array.stride, reverse=True))
            flat = as_stored.contiguous().view(-1)
            for piece in flat.as_strided(flat.shape, (1,)).view(torch.uint8).split(HASH_STEP_BYTES):
                state.update((checksum(piece) if piece.is_cuda else piece).cpu().numpy().data)
    return state.hexdigest()


def checksum(data: Tensor) -> Tensor:
    """A few numbers that stand for many bytes, computed where they are: copying gigabytes to the host is slow."""
    whole = len(data) // 4 * 4
    words = (data[:whole].clone() if data.storage_offset() % 4 else data[:whole]).view(torch.int32)
    # Each word has an odd random factor of its own, and the sum wraps around.
    total = (words * _factors(data.device)[: len(words)]).sum()
    return torch.cat([total[None], data[whole:].long()])


@cache
def _factors(place: torch.device) -> Tensor:
    generator = torch.Generator(place).manual_seed(0)
    return torch.randint(2**62, (HASH_STEP_BYTES // 4,), device=place, generator=generator).mul_(2).add_(1)


def addresses(output: Any) -> list[int]:
    return [_arrays(tensor)[0].data_ptr() for tensor in _tensors(output)]


def poison(output: Any) -> None:
    """Overwrite an output, so that a call which does not write it again is found out."""
    with torch.inference_mode():
        for tensor in _tensors(output):
            _arrays(tensor)[0].fill_(torch.nan)
