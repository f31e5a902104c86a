"""The library versions and environment variables that a measurement depends on. None of the libraries is imported."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import PurePath

from flopline import devices
from flopline.devices.hardware import Hardware
from flopline.sources import LIBRARIES

# Users tune the libraries with variables that start like these. Each kind of device adds its own.
TUNING_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "ATEN_", "NUMBA_"),
    *("THP_MEM_", "MALLOC_", "LD_PRELOAD"),
)
# Variables that end like these name places, differ from one process to the next, or are overridden by `threads`.
NOT_TUNING = ("_NUM_THREADS", "_DIR", "_PATH", "_ROOT", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")


def versions(hardware: Hardware) -> dict[str, str]:
    """Flopline's own version is left out. Its source is hashed piece by piece, so an upgrade reruns what it changed."""
    found = {"python": platform.python_version()}
    for library in (*LIBRARIES, *devices.kinds()[hardware.kind].libraries):
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return {**found, **hardware.sdk_versions}


def tuning_variables(hardware: Hardware) -> dict[str, str]:
    prefixes = (*TUNING_PREFIXES, *devices.kinds()[hardware.kind].tuning_variables)
    # Results are shared with other people, so only the last part of a path is kept.
    return {
        name: ":".join(PurePath(part).name if part.startswith("/") else part for part in value.split(":"))
        for name, value in sorted(os.environ.items())
        if name.startswith(prefixes) and not name.endswith(NOT_TUNING)
    }
