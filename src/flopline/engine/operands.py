"""A problem's operands as a kernel gets them: on its device, and with those further values that it names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from flopline.engine import outputs
from flopline.errors import Unsupported
from flopline.operations.problem import Problem


def named_keywords(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


class Operands:
    def __init__(self, problem: Problem, upload: Callable[[Tensor], Tensor]) -> None:
        self.problem = problem
        values = (*problem.args, *problem.keywords.values(), *problem.offered.values())
        # Each is the problem's own tensor, unless the device keeps copies.
        self._placed = {id(value): upload(value) for value in values if isinstance(value, Tensor)}

    def prepare(self, function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
        problem = self.problem
        parameters = list(inspect.signature(function).parameters.values())
        named = named_keywords(function) - {p.name for p in parameters[: len(problem.args)] if p.kind != p.KEYWORD_ONLY}
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            named |= problem.keywords.keys()
        if "grad" in problem.keywords.keys() - named:
            raise Unsupported("the kernel has no backward pass: it takes no `grad` keyword")
        values = {**offered, **problem.offered, **problem.keywords}
        keywords = {name: self._own_view(values[name]) for name in named & values.keys()}
        return function(*map(self._own_view, problem.args), **keywords)

    def _own_view(self, value: Any) -> Any:
        # Reshaping this in place, or asking for its gradient, does not reach the checker's tensor.
        return self._placed[id(value)].detach() if isinstance(value, Tensor) else value

    def refill(self) -> None:
        self.problem.refill()
        for operand in self.problem.varying:
            if self._placed[id(operand)] is not operand:
                self._placed[id(operand)].copy_(operand)

    def fingerprint(self) -> str:
        return outputs.fingerprint(tuple(self._placed.values()))
