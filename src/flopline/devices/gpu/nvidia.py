"""Finds NVIDIA GPUs through the driver, in CUDA's own order, without creating a context or importing torch."""

import ctypes
import uuid
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flopline.devices import host
from flopline.devices.gpu import datasheets
from flopline.devices.hardware import Absent, Hardware, label

# These values come from CUdevice_attribute in cuda.h.
MULTIPROCESSORS, L2_BYTES, MAJOR, MINOR = 16, 38, 75, 76
FIRST_WITH_FP8 = (8, 9)


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    memory_bytes: int
    multiprocessors: int
    cache_bytes: int
    capability: tuple[int, int]


def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@cache
def gpus() -> list[Gpu]:
    """Return the GPUs that are visible under CUDA_VISIBLE_DEVICES."""
    try:
        driver = _driver()
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [_read_gpu(driver, index) for index in range(count.value)]


def _read_gpu(driver: Any, index: int) -> Gpu:
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    # The newer function tells MIG instances apart.
    getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(identity, device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    return Gpu(
        name.value.decode(),
        str(uuid.UUID(bytes=identity.raw)),
        memory.value,
        attribute(MULTIPROCESSORS),
        attribute(L2_BYTES),
        (attribute(MAJOR), attribute(MINOR)),
    )


def uuid_of(hardware: Hardware) -> str:
    return gpus()[int(hardware.device.partition(":")[2])].uuid


def torch_has_cuda() -> bool:
    spec = find_spec("torch")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/libtorch_cuda*")))


def find(index: int) -> Hardware:
    if not gpus():
        raise Absent("no NVIDIA GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if index >= len(gpus()):
        raise Absent(f"there are only {len(gpus())} GPU(s), from cuda:0", seen=True)
    gpu = gpus()[index]
    if not torch_has_cuda():
        raise Absent(f"{gpu.name} is here, but this torch has no CUDA; install a CUDA build of torch", seen=True)
    sheet = datasheets.nvidia(gpu.name)
    return Hardware(
        machine=label(gpu.name, "on", host.cpu().machine),
        device=f"cuda:{index}",
        description=f"{gpu.name}, {gpu.multiprocessors} SMs, {gpu.memory_bytes / 2**30:.0f} GiB",
        module="flopline.devices.gpu.runtime",
        cache_bytes=gpu.cache_bytes,
        memory_bytes=gpu.memory_bytes,
        units=gpu.multiprocessors,
        default_cache="cold",
        emulated=() if gpu.capability >= FIRST_WITH_FP8 else ("float8",),
        peaks=sheet.peaks() if sheet else {},
        facts={"capability": list(gpu.capability)},
    )
