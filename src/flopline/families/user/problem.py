"""A user's operation on one case, inside a worker: its reference, and the means to judge a kernel's answer."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from flopline.checks import limits, outputs
from flopline.checks.accuracy import check_parts
from flopline.checks.edges import Edge, masks_among
from flopline.checks.expected import Expected
from flopline.checks.gradients import Incoming
from flopline.checks.operands import named_keywords
from flopline.checks.outputs import content_hash, tensors_in
from flopline.checks.problem import Effects, Part
from flopline.engine.measurement import describe_error
from flopline.errors import BadInput, CannotBeChecked, WrongOutput
from flopline.families.user import other_answers, reference, trees, unread, values
from flopline.families.user.inputs import Inputs
from flopline.families.user.operation import INCOMING_GRADIENTS
from flopline.families.user.reference import Form


class Problem(Inputs):
    _edge: Edge | None = None  # The kind of edge values that the operands were given last.

    # The reference.

    @property
    def module(self) -> torch.nn.Module | None:
        return self.operation.reference if isinstance(self.operation.reference, torch.nn.Module) else None

    @property
    def trained_parameters(self) -> dict[str, Tensor]:
        named = self.module.named_parameters() if self.module is not None and self.trains else ()
        return {name: parameter for name, parameter in named if parameter.requires_grad}

    @cached_property
    def reference(self) -> Callable[..., Any]:
        return self.with_fields(self.operation.reference)

    def with_fields(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Give a reference those fields of the case that it names beyond the operands."""
        named = set() if self.operation._call else named_keywords(function, len(self.args))
        return partial(function, **{name: self.fields[name] for name in named & self.fields.keys()})

    def gradient_mode(self) -> AbstractContextManager[Any]:
        if self.trains:
            return torch.enable_grad()
        # A module's weights require gradients unless it is told otherwise, which inference would pay for.
        return torch.no_grad() if self.operation._call else nullcontext()

    def arrange(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return self.operation._call.arrange(operands) if self.operation._call else (operands, {})

    def canonical(self, returned: Any, operands: Sequence[Any]) -> list[Any]:
        assert self.operation.canonical
        args, kwargs = self.arrange(operands)
        return [leaf for _, leaf in trees.with_paths(self.operation.canonical(returned, *args, **kwargs))]

    def expected(self, operands: Sequence[Any], incoming: Incoming = "random") -> tuple[Form, list[Expected]]:
        key = f"{self._key(operands)} {incoming}"
        return self.truths.get(key, partial(reference.expected, self, operands, incoming))

    def _key(self, operands: Sequence[Any]) -> str:
        plain_values = [leaf for leaf in values.leaves(operands) if not isinstance(leaf, Tensor)]
        return f"{content_hash(tuple(operands), self.device)} {plain_values}"

    @cached_property
    def form(self) -> Form:
        form, _ = self.expected(self._first_values)
        if self.times_backward and not form.has_gradients:
            raise self.mistake("backward=true, but no output of `reference` has a gradient")
        return form

    def try_reference(self) -> None:
        self.expected(self._second_values)
        _ = self.form

    # A kernel's answer.

    def effects(self) -> Effects:
        tensors = list(tensors_in(self.args))
        return Effects(
            updated=[tensors[position] for position in self.form.updated],
            scratch=[tensors[position] for position in self.scratch_positions],
            has_gradients=self.form.has_gradients,
            may_overwrite_incoming=INCOMING_GRADIENTS in self.operation.scratch,
        )

    def incoming_gradients(self) -> list[Tensor | None]:
        return self.form.incoming(self.incoming, self.device)

    def parameters_of_kernel(self, *callables: Any) -> list[Tensor | None]:
        """A kernel that is no module is taken to use the reference's own weights."""
        wanted = self.trained_parameters
        inner = (getattr(one, "func", one) for one in callables)
        module = next(
            (one for one in (getattr(x, "__self__", x) for x in inner) if isinstance(one, torch.nn.Module)), None
        )
        if module is None:
            return list(wanted.values())
        trained = ((name, weight) for name, weight in module.named_parameters() if weight.requires_grad)
        theirs = {name.replace("_orig_mod.", ""): weight for name, weight in trained}  # torch.compile adds that prefix.
        if not wanted.keys() <= theirs.keys() and [x.shape for x in theirs.values()] == [
            x.shape for x in wanted.values()
        ]:
            return list(theirs.values())
        return [theirs.get(name) for name in wanted]

    def returned_tensors(self, returned: Any, form: Form | None = None) -> list[Any]:
        paths = (form or self.form).paths
        found = dict(trees.with_paths(returned)) if paths else {}
        return [found[path] for path in paths] if found.keys() == set(paths) else list(found.values())

    def answer(self, returned: Any, updated: Sequence[Tensor], gradients: Sequence[Tensor | None] | None) -> Any:
        """An answer is three tuples: the returned tensors, the updated operands, and the gradients if there are any."""
        found = outputs.as_tensors(self.returned_tensors(returned))
        if len(found) != len(self.form.paths):
            raise WrongOutput(f"the call returned {len(found)} output(s), but the reference {len(self.form.paths)}")
        if self.operation.canonical:
            found = self._canonical_of_kernel(returned, found)
        return found, tuple(updated), tuple(None if one is None else outputs.as_tensors(one) for one in gradients or ())

    def _canonical_of_kernel(self, returned: Any, found: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for path, one, (shape, dtype, _) in zip(self.form.paths, found, self.form.returned, strict=True):
            if (one.shape, one.dtype) != (shape, dtype):
                name = trees.output_name(path, len(found))
                raise WrongOutput(f"{name} is {one.dtype} of shape {list(one.shape)}, not {dtype} of {list(shape)}")
        try:
            # These are copies, as the outputs themselves are overwritten next.
            return tuple(one.detach().clone() for one in self.canonical(returned, self.args))
        except (AssertionError, IndexError, RuntimeError) as error:
            raise WrongOutput(f"`canonical` rejects the answer with {describe_error(error)}") from None
        finally:
            outputs.poison(tuple(found), list(tensors_in(self.args)))

    def parts(self, output: Any) -> Iterator[Part]:
        answer = [one for group in output for one in group]
        if self._edge or self.incoming != "random":
            return limits.fair_parts_of_answer(self._limits(answer), answer)
        return limits.parts_of_answer(self._limits(answer), answer)

    def excuses(self, output: Any, fault: WrongOutput) -> bool:
        """An output is excused if it errs no more than the truth moves when the operands change by a rounding error.

        Large values make a softmax move far, since its largest score then decides all. A row of zeros does that to a
        top-k, whose scores then tie. NaN and infinity are never excused.
        """
        return bool(self._edge) and self._passes_within(other_answers.allowing_for_rounding, output)

    def is_ill_conditioned(self, output: Any) -> bool:
        return self._passes_within(other_answers.allowing_for_any_order, output)

    def _passes_within(self, widened: Callable[["Problem"], list[Expected]], output: Any) -> bool:
        answer = [one for group in output for one in group]
        present = self.truth((widened.__name__, self.incoming), partial(widened, self))
        try:
            check_parts(limits.fair_parts_of_answer(self._limits(answer, present), answer))
        except WrongOutput:
            return False
        except CannotBeChecked:
            pass
        return True

    def _limits(self, answer: Sequence[Any], present: Sequence[Expected] | None = None) -> list[limits.Limit]:
        """The limits also need the truth for other values, which are of the same kind as the present ones."""
        present = (present or self.expected(self.args, self.incoming)[1])[: len(answer)]
        present = other_answers.allowing_for_ties(self, present, answer)
        if self.incoming == "expanded":
            # Such a gradient often cancels altogether, so its errors are relative to the gradient of random ones.
            _, other = self.expected(self.args)
        else:
            is_first = self._key(self.args) == self._key(self._first_values)
            operands = self._second_values if is_first else self._first_values
            if self._edge:
                self._make_edge_values(self._edge, operands := values.copied(operands))
            _, other = self.expected(operands, self.incoming)
        if self.incoming == "one row":
            # One row may show none of the noise in a gradient that is zero by its mathematics.
            usual = self.expected(self.args)[1]
            other = [whole if limits.is_only_noise(whole) else one for one, whole in zip(other, usual, strict=True)]
        pairs = zip(present, other, strict=False)
        return [limits.Limit(*pair, self.case.dtype, self.operation.tolerance) for pair in pairs]

    def details(self, output: Any) -> dict[str, Any]:
        details: dict[str, Any] = {"arithmetic": self.case.arithmetic}
        if self.operation.tolerance is not None:
            details["tolerance"] = self.operation.tolerance
        if self.form.updated:
            details["updated"] = [self.names[position] for position in self.form.updated]
            # An updated operand was counted whole, as read and as written, although a cache's append touches one row.
            updated = [one for one in self.expected(self._first_values)[1] if one.role == "updated"]
            untouched = sum(int(one.untouched.sum()) * one.own.element_size() for one in updated)
            details["bytes"] = max(0, self.case.bytes - 2 * untouched)
        if self.form.has_gradients:
            details["gradients"] = [
                *(self.names[position] for position in self.differentiable),
                *self.trained_parameters,
            ]
        return details

    # Edge values, which must lie in the reference's domain.

    def apply_edge(self, edge: Edge) -> bool:
        self._edge = edge
        if not self._make_edge_values(edge, self.args):
            return False
        try:
            _, expected = self.expected(self.args)
        except (BadInput, CannotBeChecked):
            return False  # The values lie outside the operation's domain, as a row of zeros does for an inverse.
        return all(math.isfinite(one.error_rms) for one in expected if one.role != "gradient")

    def _make_edge_values(self, edge: Edge, operands: Sequence[Any]) -> bool:
        if edge.target == "unread":
            targets = [tensor for pair in unread.unread_elements(self, operands) for tensor in pair]
        elif edge.target == "masks":
            targets = masks_among([one for one, _ in self._drawn_anew(operands)])
        else:
            targets = self.free_values(operands)
        if targets:
            edge.apply(targets)
        return bool(targets)
