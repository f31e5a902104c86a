"""The built-in kernels. They are ordinary kernels; a short name only stands for a dotted path."""

from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]

SHORT_NAMES = {
    "gemm": {"torch": "gemm.kernels.torch_matmul", "numpy": "gemm.kernels.numpy_matmul"},
    "sparse": {
        "dense": "sparse.kernels.dense",
        "torch_coo": "sparse.kernels.torch_coo",
        "torch_csr": "sparse.kernels.torch_csr",
        "scipy": "sparse.kernels.scipy_csr",
        "tiled": "sparse.kernels.tiled",
        "semi_structured": "sparse.kernels.semi_structured",
    },
    "chain": {"eager": "chain.kernels.eager", "traced": "chain.kernels.traced"},
    "fp8": {
        "double_row": "fp8.kernels.double_row",
        "scaled_rowwise": "fp8.kernels.scaled_rowwise",
        "scaled_tensorwise": "fp8.kernels.scaled_tensorwise",
        "nki": "fp8.neuron_kernels.on_device",
        "nki_simulated": "fp8.neuron_kernels.simulated",
        "unquantized": "fp8.kernels.unquantized",
    },
    "mhc": {"torch": "mhc.kernels.eager", "compiled": "mhc.kernels.compiled", "fused": "mhc.kernels.fused", "tileops": "mhc.kernels.tileops"},
}

# For each kernel that loads a model: the function with which the compile stage saves it.
COMPILERS = {
    "flopline.families.chain.kernels.traced": "flopline.families.chain.kernels.trace",
    "flopline.families.fp8.neuron_kernels.on_device": "flopline.families.fp8.neuron_kernels.trace",
}


def with_info(call: Call, **info: Any) -> Call:
    call.info = info  # type: ignore[attr-defined]
    return call
