"""The NKI double-row kernel as a Flopline kernel: on a Neuron core, or in AWS's simulator."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flopline.devices.neuron import tracing
from flopline.devices.neuron.tracing import Neuron
from flopline.errors import Unsupported
from flopline.families.fp8.arithmetic import pack
from flopline.families.fp8.cases import TILE_M
from flopline.kernels import Call, torchscript, with_info

Tiles = tuple[int, int, int]

WITH_DOUBLE_ROW = ("trn2", "trn3")
OLDEST_NKI = (0, 6)  # Earlier simulators could ignore the double-row mode.


def _kernel(target: str) -> Any:
    if target not in WITH_DOUBLE_ROW:
        raise Unsupported(f"{target} has no double-row FP8 mode; it needs Trn2 or Trn3")
    try:
        import nki

        if tuple(map(int, getattr(nki, "__version__", "0.6").split(".")[:2])) < OLDEST_NKI:
            raise ImportError(f"it is version {nki.__version__}")
        from flopline.families.fp8.nki_double_row import double_row_matmul
    except ImportError as error:
        cause = " ".join(str(error).split())[:100]
        raise Unsupported(f"this needs nki 0.6 or later from AWS's index ({cause}); see `flopline status`") from None
    return double_row_matmul


def _inputs(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # The right operand is passed as bytes, since torch has no type for Neuron's e4m3. It is packed on the host, which
    # supports every operator.
    bits = pack(rhs_quantized.cpu().view(torch.uint8))
    return lhs, bits.to(lhs.device), rhs_scale.cpu().repeat(TILE_M, 1).to(lhs.device)


class _Model(torch.nn.Module):
    def __init__(self, neuron: Mapping[str, Any], tiles: Tiles) -> None:
        super().__init__()
        self.launch, self.tiles = _kernel(neuron["target"])[neuron["lnc"]], tiles

    def forward(self, lhs: Tensor, rhs_bits: Tensor, rhs_scale: Tensor) -> Any:
        return self.launch(lhs, rhs_bits, rhs_scale, *self.tiles)


def _need_neuron(neuron: Neuron) -> Mapping[str, Any]:
    if not neuron:
        raise Unsupported("the NKI kernel needs device=neuron; `nki_simulated` runs it in AWS's simulator")
    return neuron


def trace(
    lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, tiles: Tiles, compiled: Path, neuron: Neuron = None
) -> None:
    neuron = _need_neuron(neuron)
    model = _Model(neuron, tiles)
    if neuron["sdk"] == "traced":  # The native SDK needs no trace, as it compiles on the first call.
        arguments = tracing.compiler_arguments(neuron, None, [])
        torchscript.save(tracing.trace(model, _inputs(lhs, rhs_quantized, rhs_scale), compiled, arguments), compiled)


def on_device(
    lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, tiles: Tiles, compiled: Path, neuron: Neuron = None
) -> Call:
    neuron, inputs = _need_neuron(neuron), _inputs(lhs, rhs_quantized, rhs_scale)
    if neuron["sdk"] == "native":
        return partial(_Model(neuron, tiles), *inputs)
    call: Any = with_info(partial(torchscript.load(compiled), *inputs), traced=True)
    call.neff, call.inputs = compiled / tracing.WORK_FOLDER / "graph.neff", inputs
    return call  # type: ignore[no-any-return]


def simulated(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, tiles: Tiles, target: str = "trn2") -> Call:
    if lhs.device.type != "cpu":
        raise Unsupported("the simulator runs on the CPU; use device=cpu")
    os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"] = target  # Otherwise the simulator would assume trn3.
    kernel = _kernel(target)
    import nki

    inputs = _inputs(lhs, rhs_quantized, rhs_scale)
    return with_info(partial(nki.simulate(kernel), *inputs, *tiles), simulated=True, target=target)
