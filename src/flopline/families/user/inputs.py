"""The operands of a user's case: calling `inputs`, and giving what it returns other values and layouts."""

import inspect
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from flopline.checks import problem
from flopline.checks.edges import changeable, is_symmetric
from flopline.checks.layouts import lay_out
from flopline.checks.operands import named_keywords, parameters_of
from flopline.checks.outputs import distinct_elements, tensors_in
from flopline.devices.base import Device
from flopline.engine.measurement import describe_error, is_out_of_memory
from flopline.errors import BadInput, Unsupported
from flopline.families.user import trees, values
from flopline.families.user.cases import CustomCase
from flopline.families.user.operation import Operation


class Inputs(problem.Problem):
    """The part of a user's problem that needs no run of the reference."""

    may_write = True

    def __init__(self, operation: Operation, case: CustomCase, device: torch.device) -> None:
        super().__init__(device)
        self.operation, self.case = operation, case
        self.fields = {name: _with_tuples(value) for name, value in case.fields.items()}
        self.fields["dtype"] = problem.torch_dtype(case.dtype)
        drawn = self._draw_operands(0)
        # `inputs` may return tensors that the user keeps, and those must stay as they are.
        self.args = values.with_own_memory(values.mapped(drawn, lambda tensor: tensor.detach().to(self.device)))
        self.varying = tuple(tensors_in(self.not_static(self.args)))
        self.times_backward = case.fields.get("backward") is True and not operation._has_own_backward_field
        self._name_operands()
        self._find_what_trains(drawn)
        # A weak reference leaves no cycle, so the tensors are freed as soon as the case is over.
        self.optional_keywords = {**self.fields, "operation_problem": weakref.proxy(self)}
        self.withheld_keywords = {"dtype"} if operation._call else set()
        self._first_values = values.with_own_memory(self.args)

    def _name_operands(self) -> None:
        """Name each of the operands' tensors, and find those that are scratch."""
        call = self.operation._call
        names = call.names if call else trees.parameter_names(self.operation.reference, len(self.args))
        owners = [
            (position, trees.indexed(name, path))
            for position, (name, operand) in enumerate(zip(names, self.args, strict=True))
            for path, leaf in trees.with_paths(operand)
            if isinstance(leaf, Tensor)
        ]
        self.names = [name for _, name in owners]
        scratch = self.operation._scratch_positions
        self.scratch_positions = [index for index, (position, _) in enumerate(owners) if position in scratch]

    def _find_what_trains(self, drawn: Sequence[Any]) -> None:
        tensors = list(tensors_in(drawn))
        self.trains = self.times_backward or any(one.requires_grad for one in tensors_in(self.not_static(drawn)))
        self.differentiable = [position for position, one in enumerate(tensors) if self.trains and one.requires_grad]
        if self.trains and not self.differentiable:
            self.differentiable = [position for position, one in enumerate(tensors) if one.is_floating_point()]
        own = list(tensors_in(self.args))
        self.requiring_gradients = [own[position] for position in self.differentiable]

    # Calling the user's functions.

    @contextmanager
    def users_code(self, what: str) -> Iterator[None]:
        """Report an exception as a mistake in the operation, with its line, and not as a fault of the kernel."""
        try:
            yield
        except (Unsupported, NotImplementedError, BadInput):
            raise
        except Exception as error:
            if is_out_of_memory(error, Device.out_of_memory_messages):
                raise
            raise self.mistake(f"{what} raised {describe_error(error)}") from error

    def mistake(self, message: str) -> BadInput:
        return BadInput(f"operation {self.operation.name}, case {self.case.name}: {message}")

    def call_with_fields(self, role: str, function: Callable[..., Any], **defaults: Any) -> Any:
        """Call `inputs` or `flops` with those fields of the case that it names."""
        parameters, named, fields = parameters_of(function), named_keywords(function), self.fields
        fields = {**{name: value for name, value in defaults.items() if name in named}, **fields}
        required = {p.name for p in parameters if p.name in named and p.default is p.empty}
        if missing := sorted(required - fields.keys()):
            raise self.mistake(f"`{role}` needs {', '.join(missing)}, which the case lacks; `cases` gives the fields")
        takes_all = any(parameter.kind == inspect.Parameter.VAR_KEYWORD for parameter in parameters)
        with self.users_code(f"`{role}`"):
            return function(**{name: value for name, value in fields.items() if takes_all or name in named})

    # The operands' values.

    def _draw_operands(self, seed: int) -> tuple[Any, ...]:
        with values.seeded(seed, self.device), self.device:
            drawn = self.call_with_fields("inputs", self.operation.inputs)
        operands = tuple(drawn) if isinstance(drawn, tuple | list | Iterator) else (drawn,)
        for leaf in values.leaves(operands):
            if not (leaf is None or isinstance(leaf, Tensor | Number | str | torch.dtype)):
                kind = type(leaf).__name__
                raise self.mistake(f"`inputs` must return tensors, lists of tensors or plain numbers, not {kind}")
        if not any(True for _ in tensors_in(operands)):
            raise self.mistake("`inputs` returned no tensor")
        return operands

    def not_static(self, operands: Sequence[Any]) -> list[Any]:
        static = self.operation._static_positions
        return [operand for position, operand in enumerate(operands) if position not in static]

    def _varying_values(self, operands: Sequence[Any]) -> list[Tensor]:
        return [distinct_elements(tensor.detach()) for tensor in tensors_in(self.not_static(operands))]

    @cached_property
    def _second_values(self) -> tuple[Any, ...]:
        """The operands with what `inputs` gives for another seed. Those that are static stay as they are.

        If that has other sizes or plain numbers, as ragged groups of random lengths do, it does not fit. Then the
        floating-point values are shuffled within each tensor, and the integers, which may be offsets, are kept.
        """
        static, first = self.operation._static_positions, self._first_values
        copies = iter(values.with_own_memory(self.not_static(first)))
        second = tuple(one if position in static else next(copies) for position, one in enumerate(first))
        targets, drawn = self._varying_values(second), self._draw_operands(1)
        if values.structure(drawn) != values.structure(second):
            values.shuffle([one for one in targets if one.is_floating_point()])
            return second
        for target, source in zip(targets, self._varying_values(drawn), strict=True):
            target.copy_(source)
        if all(map(values.are_equal, targets, self._varying_values(first))):
            values.vary(targets)
        return second

    def refill(self) -> None:
        for target, source in zip(*map(self._varying_values, (self.args, self._second_values)), strict=True):
            target.copy_(source)

    def _drawn_anew(self, operands: Sequence[Any]) -> list[tuple[Tensor, Tensor]]:
        """Pair each operand that differs from seed to seed with its first values. Any other is a table or a mask."""
        sets = zip(*map(self._varying_values, (operands, self._first_values, self._second_values)), strict=True)
        return [(one, first) for one, first, second in sets if not values.are_equal(first, second)]

    def free_values(self, operands: Sequence[Any]) -> list[Tensor]:
        """Select what edge values may change."""
        return [one for one, first in self._drawn_anew(operands) if changeable([first])]

    # The operands' layouts.

    def movable_operands(self) -> dict[str, Tensor]:
        return {_as_key(name): tensor for name, tensor in zip(self.names, tensors_in(self.args), strict=True)}

    def can_expand(self, operand: Tensor) -> bool:
        position = next(index for index, one in enumerate(tensors_in(self.args)) if one is operand)
        is_free = any(one.is_set_to(operand) for one in self.free_values(self.args))
        return is_free and position not in self.scratch_positions and bool(operand.all()) and not is_symmetric(operand)

    def lay_out(self, name: str, layout: str) -> None:
        position = list(self.movable_operands()).index(name)
        sets = (self.args, self._first_values, self._second_values)
        for tensor in {id(one): one for one in (list(tensors_in(x))[position] for x in sets)}.values():
            lay_out(tensor, layout)

    def integer_operands(self) -> list[str]:
        named = zip(self.names, tensors_in(self.args), strict=True)
        return [name for name, x in named if not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)]


def _as_key(name: str) -> str:
    """Write a name such as `caches[0]` as one word, which a key on the command line must be."""
    return re.sub(r"\W+", "_", name).strip("_")


def _with_tuples(value: Any) -> Any:
    """Turn JSON's lists into tuples, which is how shapes are usually written."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
