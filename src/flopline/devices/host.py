"""Describes this computer's processor, and how many cores and how much memory this process may use."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from flopline.devices.hardware import Hardware, label

ROOT = Path("/")

# No core reaches these rates. They assume 6.5 GHz and four 512-bit FMA units, or two AMX units for narrower types.
CORE_PEAKS = {
    name: 6.5e9 * flops_per_cycle
    for name, flops_per_cycle in {
        "float64": 64,
        "float32": 128,
        "float16": 2048,
        "bfloat16": 2048,
        "float8": 4096,
        "int8": 4096,
    }.items()
}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def read(name: str) -> str:
    """Return the text of a file in /proc or /sys, or an empty string if it is missing."""
    return _read(ROOT / name)


def cpu() -> Hardware:
    first = _read(ROOT / "proc/cpuinfo").partition("\n\n")[0]
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", first, re.MULTILINE))
    name = facts.get("model name") or f"{platform.machine()} {facts.get('CPU part', '')}"
    name = " ".join(re.sub(r"\((R|TM)\)|@.*|\b(CPU|Processor|\d+-Core)\b", "", name).split())
    # A virtual machine may report the same name for several processor generations.
    generation = f"f{facts['cpu family']}m{facts['model']}" if {"cpu family", "model"} <= facts.keys() else ""
    count = os.cpu_count() or 1
    sizes = [_read(file) for file in ROOT.glob("sys/devices/system/cpu/cpu0/cache/index*/size")]
    return Hardware(
        machine=label(name, generation, f"{count}cpu"),
        device="cpu",
        description=f"{name}, {count} logical CPUs",
        module="flopline.devices.cpu.runtime",
        cache_bytes=max((int(size[:-1]) * 1024 for size in sizes if size.endswith("K")), default=32 * 2**20),
        emulated=("float8",),
        peaks={arithmetic: peak * count for arithmetic, peak in CORE_PEAKS.items()},
    )


def private_cache_bytes() -> tuple[int, int]:
    """Return the sizes of one core's L1 data cache and L2 cache."""
    folders = ROOT.glob("sys/devices/system/cpu/cpu0/cache/index*")
    sizes = {_read(f / "level"): _read(f / "size") for f in folders if _read(f / "type") != "Instruction"}
    first, second = (int(sizes.get(level, "").removesuffix("K") or usual) for level, usual in (("1", 32), ("2", 512)))
    return 1024 * first, 1024 * second


def physical_cores() -> list[list[int]]:
    """Return the logical CPUs that this process may use, grouped by physical core."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores: dict[object, list[int]] = {}
    for cpu in sorted(allowed):
        siblings = _read(ROOT / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or cpu, []).append(cpu)
    return list(cores.values())


def usable_cores() -> int:
    """Count the physical cores within this process's affinity and CPU quota. Hyper-threads only slow a GEMM down."""
    limits = [len(physical_cores())]
    for group in _control_groups("cpu"):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"(\d+) (\d+)", _read(group / "cpu.max") or version_1):
            limits.append(max(1, math.floor(int(quota[1]) / int(quota[2]))))
    return min(limits)


def available_memory_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        # Cached files count towards a cgroup's usage, but are evicted when memory is needed, so they are left out.
        used = re.findall(r"^(?:anon|total_rss) (\d+)", _read(group / "memory.stat"), re.MULTILINE)
        if limit.isdecimal():
            limits.append(max(0, int(limit) - sum(map(int, used))))
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, under cgroups v1 or v2."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for above in (Path(name), *Path(name).parents):
                yield ROOT / "sys/fs/cgroup" / controllers / above.relative_to("/")
