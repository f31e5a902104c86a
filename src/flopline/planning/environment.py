"""The software and the environment that a measurement depends on. Quick: it imports none of them."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import PurePath

from flopline.devices.hardware import Hardware

LIBRARIES = ("torch", "numpy", "scipy", "numba")
CUDA_LIBRARIES = ("triton", "tileops")

# Variables with which users tune the libraries. Thread counts are not among them: `threads` overrides those.
TUNING_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "ATEN_", "NUMBA_"),
    *("THP_MEM_", "MALLOC_", "LD_PRELOAD"),
    *("CUBLAS", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32", "TORCH_BLAS_", "PYTORCH_TUNABLEOP_", "CUDA_LAUNCH_"),
    "NEURON_CC_FLAGS",
)
# These name places, or differ from one process to the next.
NOT_TUNING = ("_NUM_THREADS", "_DIR", "_PATH", "_ROOT", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")


def versions(hardware: Hardware) -> dict[str, str]:
    """Flopline's own is not among them: its source is hashed piece by piece, so an upgrade reruns what it changed."""
    found = {"python": platform.python_version()}
    for library in LIBRARIES + (CUDA_LIBRARIES if hardware.kind == "cuda" else ()):
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return {**found, **hardware.facts.get("versions", {})}


def environment() -> dict[str, str]:
    # Results are shared, so of a path only the last part is kept.
    return {
        name: ":".join(PurePath(part).name if part.startswith("/") else part for part in value.split(":"))
        for name, value in sorted(os.environ.items())
        if name.startswith(TUNING_PREFIXES) and not name.endswith(NOT_TUNING)
    }
