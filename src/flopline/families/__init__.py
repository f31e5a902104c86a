"""The mathematics. A family knows no device and no clock.

Each is a package of two modules: `cases` (settings, cases and counts; no torch, so that planning is quick)
and `problem` (seeded inputs and the float64 reference; imported only by workers).
"""

from importlib import import_module

from flopline.operations.base import FamilySettings

FAMILIES = ("gemm", "sparse", "chain", "fp8", "mhc")


def settings_type(family: str) -> type[FamilySettings]:
    found: type[FamilySettings] = import_module(f"{__name__}.{family}.cases").Settings
    return found


def problem_module(family: str) -> str:
    return f"{__name__}.{family}.problem"
