"""What a worker loads for a user's operation: the maker of its problems, and its reference as a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from flopline.errors import BadInput
from flopline.families.user.cases import CustomCase
from flopline.families.user.operation import Operation
from flopline.families.user.problem import Problem


@dataclass(frozen=True)
class ProblemMaker:
    """Makes an operation's problems, as a family's `Problem` class does."""

    operation: Operation
    make: Callable[[Operation, CustomCase, torch.device], Problem] = Problem

    def __call__(self, case: CustomCase, device: torch.device) -> Problem:
        return self.make(self.operation, case, device)


def problem_maker(operation: Any, path: str = "") -> ProblemMaker:
    """Wrap what the user named. `path` is its dotted path, whose last part is its name unless it was given one."""
    if not isinstance(operation, Operation):
        raise BadInput(f"{path} is a {type(operation).__name__}, not a flopline.Operation")
    if path and not operation._is_named:
        operation.name = path.rpartition(".")[2]
    return ProblemMaker(operation)


def reference_kernel(*args: Any, operation_problem: Problem, **kwargs: Any) -> Callable[[], Any]:
    """The baseline kernel. The reference is run here first, so that a mistake in it is reported as the operation's."""
    _ = operation_problem.form
    return partial(operation_problem.reference, *args, **kwargs)


def reference_kernel_of(operation: Operation) -> Callable[..., Any]:
    """Make a kernel of the reference that another version of the operation has."""

    def kernel(*args: Any, operation_problem: Problem, **kwargs: Any) -> Callable[[], Any]:
        return partial(operation_problem.with_fields(operation.reference), *args, **kwargs)

    return kernel
