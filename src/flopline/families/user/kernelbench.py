"""KernelBench's problem and solution files, inside a worker.

A problem defines `Model`, `get_init_inputs()` for its constructor and `get_inputs()` for its forward pass. A
solution defines `ModelNew`. Their weights agree because the seed is the same before each constructor.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from flopline.errors import BadInput
from flopline.families.user.cases import CustomCase
from flopline.families.user.makers import ProblemMaker
from flopline.families.user.operation import Operation
from flopline.families.user.problem import Problem
from flopline.families.user.values import seeded
from flopline.system import storage

WEIGHTS_SEED = 42


class ModelProblem(Problem):
    """The operation's reference is the class `Model`, of which each case builds its own instance."""

    def __init__(self, operation: Operation, case: CustomCase, device: torch.device, module: ModuleType) -> None:
        super().__init__(operation, case, device)
        self.file = module
        with self.users_code("building `Model`"):
            self.model = self.build(operation.reference, device)

    @cached_property
    def reference(self) -> Callable[..., Any]:
        return self.model

    @property
    def module(self) -> torch.nn.Module:
        return self.model

    def build(self, model_class: Callable[..., torch.nn.Module], place: torch.device) -> torch.nn.Module:
        """Build a model on the CPU, so that its weights are the same for every device, and then move it.

        It stays in training mode, as it does under KernelBench.
        """
        origin = place if place.type == "meta" else torch.device("cpu")
        with seeded(WEIGHTS_SEED, origin), origin:
            arguments = self.file.get_init_inputs()
        with seeded(WEIGHTS_SEED, origin), origin:
            model = model_class(*arguments)
        return model.to(place, self.fields["dtype"]).requires_grad_(self.trains)


def problem_maker(file: str) -> ProblemMaker:
    module = _run_file(Path(file), {})
    for name in ("Model", "get_inputs", "get_init_inputs"):
        if not hasattr(module, name):
            raise BadInput(
                f"{file} is no KernelBench problem, as it defines no {name}; name an Operation as module.name"
            )

    def inputs(dtype: torch.dtype) -> list[Any]:
        return [x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x for x in module.get_inputs()]

    return ProblemMaker(Operation(inputs, module.Model, name=Path(file).stem), partial(ModelProblem, module=module))


def solution_kernel(file: str, problem_file: str) -> Callable[..., Any]:
    """Load a solution as a kernel. As under KernelBench, it can use the problem's names without importing them."""
    problem_names = {name: x for name, x in vars(_run_file(Path(problem_file), {})).items() if name[:2] != "__"}
    module = _run_file(Path(file), problem_names)
    if not hasattr(module, "ModelNew"):
        raise BadInput(f"{file} is no KernelBench solution, as it defines no ModelNew")
    return _model_kernel(module.ModelNew)


def reference_kernel(file: str) -> Callable[..., Any]:
    """Load the model of another version of the problem as a kernel."""
    return _model_kernel(_run_file(Path(file), {}).Model)


def _model_kernel(model_class: Callable[..., torch.nn.Module]) -> Callable[..., Any]:
    def kernel(*operands: Any, operation_problem: ModelProblem) -> Callable[[], Any]:
        place = next(operand.device for operand in operands if isinstance(operand, Tensor))
        return partial(operation_problem.build(model_class, place), *operands)

    return kernel


def _run_file(file: Path, names: Mapping[str, Any]) -> ModuleType:
    """Run a file as a module that starts with these names. It can import the files beside it."""
    module = ModuleType(f"kernelbench_{storage.digest(str(file))}")
    vars(module).update(names, __file__=str(file))
    sys.modules[module.__name__] = module  # Triton and dataclasses look a module up by its name.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
