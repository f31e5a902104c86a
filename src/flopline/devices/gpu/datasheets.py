"""Vendors' stated peaks for dense arithmetic."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Sheet:
    teraflops: dict[str, float]
    terabytes_per_second: float

    def peaks(self, units: float = 1) -> dict[str, float]:
        return {name: rate * 1e12 * units for name, rate in self.teraflops.items()}


def _sheet(float32: float, tf32: float, half: float, float8: float | None, bandwidth: float) -> Sheet:
    rates = {"float32": float32, "tf32": tf32, "float16": half, "bfloat16": half, "float8": float8}
    return Sheet({name: rate for name, rate in rates.items() if rate}, bandwidth)


# By a pattern of the card's name. From the tables in compute/accelerator/README.md of
# github.com/stas00/ml-engineering (commit 744d01e), which cite NVIDIA's data sheets.
NVIDIA = {
    r"\bH100 PCIe": _sheet(51, 378, 756, 1513, 2.0),
    r"\bH100.*(HBM3|SXM)": _sheet(67, 494.5, 989, 1979, 3.35),
    r"\bH200(?! NVL)": _sheet(67, 494.5, 989, 1979, 4.8),
    r"\bA100.*SXM.*80": _sheet(19.5, 156, 312, None, 2.0),
    r"\bA100.*(80.*PCIe|PCIe.*80)": _sheet(19.5, 156, 312, None, 1.94),
    r"\bB200": _sheet(80, 1125, 2250, 4500, 8.0),
}

# The tensor engine of one physical core, with the whole chip's bandwidth. From nki/guides/architecture/ and
# about-neuron/arch/neuron-hardware/ of github.com/aws-neuron/aws-neuron-sdk (release 2.32). Trainium3 reaches
# twice this FP8 rate only with its MX instruction.
NEURON = {
    "inf2": _sheet(23, 92, 92, 92, 0.82),
    "trn1": _sheet(23, 92, 92, 92, 0.82),
    "trn1n": _sheet(23, 92, 92, 92, 0.82),
    "trn2": _sheet(20, 79, 79, 158, 2.9),
    "trn3": _sheet(20, 79, 79, 158, 4.9),
}

# For explaining waves in results that name a card but not its multiprocessors.
MULTIPROCESSORS = {r"h100(?!.pcie)|h200": 132, r"a100": 108, r"b200": 148}


def nvidia(name: str) -> Sheet | None:
    return next((sheet for pattern, sheet in NVIDIA.items() if re.search(pattern, name, re.IGNORECASE)), None)


def multiprocessors(name: str) -> int | None:
    return next((count for pattern, count in MULTIPROCESSORS.items() if re.search(pattern, name.lower())), None)
