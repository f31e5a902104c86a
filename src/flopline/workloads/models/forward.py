"""Recording the matmuls of a forward pass, as one device of a tensor-parallel group would run them."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flopline.errors import BadInput
from flopline.workloads.operators import LEFT_OPERAND, Operand
from flopline.workloads.shapes import Gemm

OPERANDS_FROM = {
    **{operator: LEFT_OPERAND[operator] for operator in ("mm", "bmm", "addmm", "baddbmm")},
    **dict.fromkeys(("_grouped_mm", "grouped_mm_fallback"), 0),
}
POSITIONS = re.compile(r"rotary|rope", re.IGNORECASE)  # These modules compute an outer product of angles, only once.
ROUTER = re.compile(r"(^|[._])(router|gate)$|router\.")
# Every device of a group computes these unsplit: routers, and the low-rank projections of latent attention.
REPLICATED = re.compile(f"{ROUTER.pattern}|_a_proj")


@dataclass(frozen=True)
class Layout:
    """The sizes that decide how a model is split over devices."""

    degree: int
    vocabulary: int
    key_value_width: int
    head_size: int
    experts_per_token: int


class Recorder(TorchDispatchMode):
    """Records matmuls and splits them as Megatron does: one with unsplit inputs by columns, and the next by rows."""

    def __init__(self, model: torch.nn.Module, layout: Layout, weight_type: Callable[[str], str | None]) -> None:
        """`weight_type` is given a module's full name, and returns the type of its weights if they are quantised."""
        super().__init__()
        self.layout = layout
        self.calls: Counter[tuple[str, int, int, int, int, str, str | None]] = Counter()
        self.convolutions = False
        self._weights = {id(weight) for weight in model.parameters()}
        # This stack holds each running module's name, its count of matmuls so far, and its weights' quantised type.
        self._path: list[list[Any]] = [["", 0, None]]
        for name, module in model.named_modules():
            short = re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name).removeprefix(f"{getattr(model, 'base_model_prefix', '')}.")
            # Quantisation leaves out the routers, and whatever lies outside the layers.
            dtype = weight_type(name) if "*" in short and not ROUTER.search(short) else None
            module.register_forward_pre_hook(partial(self._enter, short, dtype), with_kwargs=True)
            module.register_forward_hook(self._leave)

    def reset(self) -> None:
        self.calls.clear()
        del self._path[1:]

    def _enter(self, name: str, dtype: str | None, _: object, *inputs: Any) -> None:
        self._path.append([name, 0, dtype])
        for tensor in tree_leaves(inputs) if name.endswith("*") else ():
            if isinstance(tensor, Tensor):  # Between layers, every device holds the whole tensor.
                vars(tensor)["split_up"] = False

    def _leave(self, *_: object) -> None:
        self._path.pop()

    def gemms(self) -> list[Gemm]:
        return [
            Gemm(name, batch, m, k, n, count, layout, dtype)
            for (name, batch, m, k, n, layout, dtype), count in self.calls.items()
        ]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, inputs = (
            func.overloadpacket.__name__,
            [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)],
        )
        split = any(getattr(x, "split_up", False) for x in inputs)
        self.convolutions |= operator == "convolution"
        output = func(*args, **kwargs or {})
        if operator in OPERANDS_FROM and not POSITIONS.search(self._path[-1][0]):
            split = self._record_matmul(*args[OPERANDS_FROM[operator] :][:2], grouped="grouped" in operator)
        from_weights = bool(inputs) and all(self._is_weight(x) for x in inputs)
        for tensor in tree_leaves(output):
            if isinstance(tensor, Tensor):
                vars(tensor).update(split_up=split, from_weights=from_weights)
        return output

    def _is_weight(self, tensor: Tensor) -> bool:
        return id(tensor) in self._weights or getattr(tensor, "from_weights", False)

    def _record_matmul(self, a: Tensor, b: Tensor, *, grouped: bool) -> bool:
        """Count one matmul, and return whether its output is split over the devices."""
        module, earlier, dtype = self._path[-1]
        self._path[-1][1] += 1
        (m, k), n, batch = a.shape[-2:], b.shape[-1], len(a) if a.dim() == 3 else 1
        layout = "".join(Operand(tuple(x.shape), x.stride(), str(x.dtype)).layout for x in (a, b))
        name, split = module, getattr(a, "split_up", False)
        if b.dim() == a.dim() == 3 and "expert" in module and self._is_weight(b):
            grouped, m = True, m * self.layout.experts_per_token  # This model's code sends every token to every expert.
        if not grouped and not self._is_weight(b) and not self._is_weight(a):
            name = f"{module} ({('scores', 'values')[earlier % 2]})"
            batch = self._share(batch, name, "batch of heads") if split or getattr(b, "split_up", False) else batch
            layout = "n" + ("t", "n")[earlier % 2]  # Eager attention copies its operands, but real kernels do not.
            dtype = None
        else:
            name += f" ({('up', 'down')[earlier % 2]})" if b.dim() == 3 else ""
            k, n, split = self._split_weight(name, k, n, split)
            layout = "nt" if dtype else layout  # Kernels for quantised weights take them as a linear layer stores them.
        # Tokens are spread over the experts as evenly as they can be.
        rows, extra = divmod(m, len(b)) if grouped else (m, 0)
        for size, count in ((rows + 1, extra), (rows, len(b) - extra if grouped else 1)):
            if size and count and k and n:
                self.calls[name, 1 if grouped else batch, size, k, n, layout, dtype] += count
        return split

    def _split_weight(self, name: str, k: int, n: int, split: bool) -> tuple[int, int, bool]:
        layout = self.layout
        if "*" not in name:
            return k, -(-n // layout.degree) if n == layout.vocabulary else n, False
        if split:
            return self._share(k, name, "input width"), n, False
        if REPLICATED.search(name):
            return k, n, False
        if n == layout.key_value_width and n < layout.degree * layout.head_size and re.search(r"[kv]_proj$", name):
            return k, layout.head_size, True  # With fewer key heads than devices, each device keeps a copy of one head.
        return k, self._share(n, name, "output width"), True

    def _share(self, size: int, name: str, what: str) -> int:
        if size % self.layout.degree:
            raise BadInput(f"the {what} of {name}, {size}, cannot be split over {self.layout.degree} devices")
        return size // self.layout.degree
