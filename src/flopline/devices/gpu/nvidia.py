"""NVIDIA's cards, found through the driver: in CUDA's own order, with no context made and without torch."""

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

# From CUdevice_attribute in cuda.h.
MULTIPROCESSORS, L2_BYTES, MAJOR, MINOR = 16, 38, 75, 76
FIRST_WITH_FP8 = (8, 9)


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    memory_bytes: int
    multiprocessors: int
    cache_bytes: int
    capability: tuple[int, int]


def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@cache
def cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES leaves."""
    try:
        driver = _driver()
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [_card(driver, index) for index in range(count.value)]


def _card(driver: Any, index: int) -> Card:
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)(identity, device)  # the newer tells MIG parts apart
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    return Card(
        name.value.decode(),
        str(uuid.UUID(bytes=identity.raw)),
        memory.value,
        attribute(MULTIPROCESSORS),
        attribute(L2_BYTES),
        (attribute(MAJOR), attribute(MINOR)),
    )


def torch_has_cuda() -> bool:
    spec = find_spec("torch")
    return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/libtorch_cuda*")))


def find(index: int) -> Hardware:
    if not cards():
        raise Absent("no NVIDIA card is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if index >= len(cards()):
        raise Absent(f"there are only {len(cards())} card(s), from cuda:0", seen=True)
    card = cards()[index]
    if not torch_has_cuda():
        raise Absent(f"{card.name} is here, but this torch has no CUDA; install a CUDA build of torch", seen=True)
    sheet = datasheets.nvidia(card.name)
    return Hardware(
        machine=label(card.name, "on", host.cpu().machine),
        device=f"cuda:{index}",
        description=f"{card.name}, {card.multiprocessors} SMs, {card.memory_bytes / 2**30:.0f} GiB",
        module="flopline.devices.gpu.runtime",
        cache_bytes=card.cache_bytes,
        memory_bytes=card.memory_bytes,
        units=card.multiprocessors,
        default_cache="cold",
        emulated=() if card.capability >= FIRST_WITH_FP8 else ("float8",),
        peaks=sheet.peaks() if sheet else {},
        facts={"capability": list(card.capability)},
    )
