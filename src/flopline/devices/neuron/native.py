"""Neuron under the native SDK, where it is a torch device like any other."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flopline.devices.neuron.runtime import Neuron
from flopline.errors import Unsupported


class Runtime(Neuron):
    timer = "neuron_events"

    def configure(self, dtype: str) -> None:
        if dtype == "tf32":
            raise Unsupported("the native SDK has no switch for tf32; use float32 or bfloat16")
        super().configure(dtype)

    def synchronize(self) -> None:
        torch.neuron.synchronize()  # type: ignore[attr-defined]

    def upload(self, operand: Tensor) -> Tensor:
        if operand.layout != torch.strided:
            raise Unsupported("Neuron would multiply sparse tensors on the CPU; use device=cpu or device=cuda")
        return operand.to("neuron")

    def download(self, output: Tensor) -> Tensor:
        return output.cpu()

    def prepare_timing(self, call: Callable[[], Any], *, one_call_per_sample: bool) -> None:
        self.sdk.clear_op_tracking()
        call()
        self.synchronize()
        if fallen := self.sdk.get_fallback_ops():
            raise Unsupported(f"{', '.join(sorted(map(str, fallen)))} fell back to the CPU; this SDK lacks it")

    def time(self, call: Callable[[], Any], calls: int) -> tuple[float, Any]:
        start, end = self.sdk.Event(enable_timing=True), self.sdk.Event(enable_timing=True)
        self.synchronize()
        start.record()
        for _ in range(calls):
            output = call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000, output
