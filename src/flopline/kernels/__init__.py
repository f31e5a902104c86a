"""The built-in kernels. They are ordinary kernels; a short name only stands for a dotted path."""

from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]

SHORT_NAMES = {
    "gemm": {"torch": "gemm.torch_matmul", "numpy": "gemm.numpy_matmul"},
    "sparse": {
        "dense": "sparse.dense",
        "torch_coo": "sparse.torch_coo",
        "torch_csr": "sparse.torch_csr",
        "scipy": "sparse.scipy_csr",
        "tiled": "sparse.tiled",
        "semi_structured": "sparse.semi_structured",
    },
    "chain": {"eager": "chain.eager", "traced": "chain.traced"},
    "fp8": {
        "double_row": "fp8.double_row",
        "scaled_rowwise": "fp8.scaled_rowwise",
        "scaled_tensorwise": "fp8.scaled_tensorwise",
        "nki": "fp8_neuron.on_device",
        "nki_simulated": "fp8_neuron.simulated",
        "unquantized": "fp8.unquantized",
    },
    "mhc": {"torch": "mhc.eager", "compiled": "mhc.compiled", "fused": "mhc.fused", "tileops": "mhc.tileops"},
}

# For each kernel that loads a model: the function with which the compile stage saves it.
COMPILERS = {
    "flopline.kernels.chain.traced": "flopline.kernels.chain.trace",
    "flopline.kernels.fp8_neuron.on_device": "flopline.kernels.fp8_neuron.trace",
}


def with_info(call: Call, **info: Any) -> Call:
    call.info = info  # type: ignore[attr-defined]
    return call
