"""Counting the FLOPs, bytes and memory of a user's case. This runs in a worker, before anything is measured."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Real

import torch
import torch._dynamo  # The FLOP counter would otherwise import this in every worker, which takes a second or two.
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from flopline.checks.operands import named_keywords
from flopline.checks.outputs import arrays_of, tensors_in
from flopline.errors import BadInput
from flopline.families.user import reference
from flopline.families.user.cases import Counts, CustomCase, Declared, declared_by
from flopline.families.user.makers import ProblemMaker
from flopline.families.user.problem import Problem
from flopline.operations import pickling

# The check holds the operands and the outputs in float64, for two sets of values, and their differences.
FLOAT64_COPIES = 3
PASSES_OF_TRAINING = 3  # The backward pass of a product is two products of the same size.


def declared(maker: ProblemMaker) -> Declared:
    return declared_by(maker.operation)


def detached(maker: ProblemMaker) -> bytes:
    return pickling.detached(maker.operation)


def count(maker: ProblemMaker, case: CustomCase) -> Counts:
    """Count on torch's meta device, which allocates nothing, or on the CPU if the operation needs real values."""
    with suppress(Exception):
        return _count(maker(case, torch.device("meta")))
    return _count(maker(case, torch.device("cpu")))


def _count(problem: Problem) -> Counts:
    with FlopCounterMode(display=False) as counter:
        # Only the total is needed, and the hooks that count by module do not work under `torch.autograd.grad`.
        counter.mod_tracker.__exit__()
        outputs = reference.run(problem, problem.args, "random" if problem.times_backward else None).tensors
    flops = counter.get_total_flops()
    if own_count := problem.operation.flops:
        flops = problem.call_with_fields("flops", own_count, backward=False)
        if not isinstance(flops, Real) or not 0 <= float(flops) < 1e30:
            raise BadInput(f"operation {problem.operation.name}: `flops` must return a count, not {flops!r}")
        if problem.times_backward and "backward" not in named_keywords(own_count):
            flops *= PASSES_OF_TRAINING
    operands = [*tensors_in(problem.args), *(() if problem.module is None else problem.module.parameters())]
    arrays = list(_arrays([*operands, *outputs]))
    size = sum(array.nbytes for array in arrays)
    memory = (3 * size + FLOAT64_COPIES * 8 * sum(array.numel() for array in arrays)) * (2 if problem.trains else 1)
    return Counts(int(flops), size, memory, _arithmetic(operands, problem.case.dtype))


def _arrays(tensors: Iterable[Tensor]) -> Iterable[Tensor]:
    return (array for tensor in tensors for array in arrays_of(tensor))


def _arithmetic(operands: Sequence[Tensor], dtype: str) -> str:
    """Name the type that decides the ceiling. It is the narrowest floating-point type of any matrix operand."""
    matrices = [operand.dtype for operand in operands if operand.dim() >= 2]
    floating = [kind for kind in matrices if kind.is_floating_point]
    if not floating:
        return "integer" if matrices else dtype
    narrowest = min(floating, key=lambda kind: kind.itemsize)
    if narrowest.itemsize == 1:
        return "float8"
    return dtype if (narrowest, dtype) == (torch.float32, "tf32") else str(narrowest).removeprefix("torch.")
