"""Saying where an output is wrong, since the pattern often names the bug: a tail, one tile, or a single element."""

import numpy as np
import torch
from torch import Tensor

# An element counts as wrong if it is off by this share of the largest error, so that rounding noise does not count.
SHARE_OF_LARGEST = 1e-3


def where_it_differs(difference: Tensor, reference: Tensor, allowed: Tensor | float) -> str:
    """Describe the elements whose error is beyond what is allowed, and the worst of them."""
    size = difference.abs().nan_to_num(torch.inf, torch.inf)
    largest = size.max()
    wrong = size.isinf() if largest.isinf() else (size > allowed) & (size >= SHARE_OF_LARGEST * largest)
    # torch's own `unravel_index` would import SymPy, which takes each worker longer than all its checks.
    index = tuple(map(int, np.unravel_index(int(size.argmax()), size.shape)))
    expected = reference[index].item()
    return described(wrong if wrong.any() else size == largest, index, expected + difference[index].item(), expected)


def described(wrong: Tensor, index: tuple[int, ...], found: float, expected: float) -> str:
    digits = next((count for count in range(4, 17) if f"{found:.{count}g}" != f"{expected:.{count}g}"), 17)
    values = f"is {found:.{digits}g} and should be {expected:.{digits}g}"
    return f"{_pattern(wrong)}: element {list(index)} {values}" if index else f"it {values}"


def _pattern(wrong: Tensor) -> str:
    count, total = int(wrong.sum()), wrong.numel()
    if count == 1:
        return "one element is wrong"
    places = [place for axis in range(wrong.dim()) if (place := _along(wrong, axis, count))]
    if places:
        return f"it is wrong in {' of '.join(reversed(places))}"
    return "every element is wrong" if count == total else f"{count:,} of its {total:,} elements are wrong"


def _along(wrong: Tensor, axis: int, count: int) -> str:
    """Name the positions along one axis that hold the wrong elements, if they follow a pattern."""
    length = wrong.shape[axis]
    hit = wrong.movedim(axis, 0).reshape(length, -1).any(1).nonzero().flatten().tolist()
    first, last = hit[0], hit[-1]
    if len(hit) == length or (len(hit) > 1 and count < 2 * len(hit) and len(hit) != last - first + 1):
        return ""
    word = {1: "column", 2: "row"}.get(wrong.dim() - axis, "slice") if wrong.dim() > 1 else "element"
    suffix = f" along axis {axis}" if word == "slice" else ""
    if len(hit) == 1:
        return (f"the last {word}" if last == length - 1 else f"{word} {first}") + suffix
    if len(hit) == last - first + 1:
        if last < length - 1:
            return (f"the first {len(hit)} {word}s" if first == 0 else f"{word}s {first} to {last}") + suffix
        return (f"the last {len(hit)} {word}s" if len(hit) < first else f"every {word} from {first} on") + suffix
    step = hit[1] - first
    if len(hit) > 2 and hit == list(range(first, length, step)):
        return f"one {word} in {step}, from {first} on{suffix}"
    return f"{len(hit):,} of {length:,} {word}s{suffix}" if len(hit) <= length // 2 else ""
