"""NVIDIA's stated peaks for dense arithmetic."""

import re

from flopline.devices.datasheet import Sheet, sheet

# The keys are patterns for the GPU's name. The figures come from the tables in compute/accelerator/README.md of
# github.com/stas00/ml-engineering (commit 744d01e), which cite NVIDIA's data sheets.
NVIDIA = {
    r"\bH100 PCIe": sheet(51, 378, 756, 1513, 2.0),
    r"\bH100.*(HBM3|SXM)": sheet(67, 494.5, 989, 1979, 3.35),
    r"\bH200(?! NVL)": sheet(67, 494.5, 989, 1979, 4.8),
    r"\bA100.*SXM.*80": sheet(19.5, 156, 312, None, 2.0),
    r"\bA100.*(80.*PCIe|PCIe.*80)": sheet(19.5, 156, 312, None, 1.94),
    r"\bB200": sheet(80, 1125, 2250, 4500, 8.0),
}

# These counts explain wave quantisation in results that name a GPU but not its number of multiprocessors.
MULTIPROCESSORS = {r"h100(?!.pcie)|h200": 132, r"a100": 108, r"b200": 148}


def nvidia(name: str) -> Sheet | None:
    return next((found for pattern, found in NVIDIA.items() if re.search(pattern, name, re.IGNORECASE)), None)


def multiprocessors(name: str) -> int | None:
    return next((count for pattern, count in MULTIPROCESSORS.items() if re.search(pattern, name.lower())), None)
