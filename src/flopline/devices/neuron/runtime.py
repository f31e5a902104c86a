"""Worker code that both Neuron SDKs share. Operands and references stay on the host, which has float64."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from flopline.devices.base import Device
from flopline.devices.ceilings import Ceilings
from flopline.devices.neuron import aws, datasheets
from flopline.errors import Unsupported

EXECUTION_SECONDS = "600"  # The runtime's own default timeout may be as short as 2 seconds.
CORES_OF_ANY_CHIP = 2


class Neuron(Device):
    times_transfers = True

    def open(self) -> None:
        """Set the environment variables that the Neuron runtime reads once, on first use."""
        facts = self.hardware.facts
        self.cores = allowed_cores(os.environ)
        os.environ.setdefault("NEURON_RT_EXEC_TIMEOUT", EXECUTION_SECONDS)
        os.environ.update(
            self.cores[0],  # Otherwise the process would reserve every core that it may use.
            PATH=aws.tool_path(),
            NEURON_PLATFORM_TARGET_OVERRIDE=facts["target"].removesuffix("n"),
            NEURON_LOGICAL_NC_CONFIG=str(facts["lnc"]),
        )

    @cached_property
    def has_chip(self) -> bool:
        return bool(aws.chips())

    @property
    def place(self) -> torch.device:
        return torch.device("cpu")

    def configure(self, dtype: str) -> None:
        if dtype == "float64":
            raise Unsupported("Neuron would compute float64 as float32; use float32")

    def require_hardware(self) -> None:
        if not self.has_chip:
            raise Unsupported("this host has no Neuron chip, so it can only compile; measure on one that has")

    def evict_cache(self) -> None:
        raise Unsupported("a Neuron core has no cache to empty; use protocol.cache=warm")

    def describe(self) -> dict[str, Any]:
        return {name: self.hardware.facts[name] for name in ("sdk", "target", "lnc")}

    def ceilings(self) -> Ceilings:
        facts = self.hardware.facts
        bandwidth = datasheets.NEURON[facts["target"]].terabytes_per_second * 1e12 * facts["lnc"]
        return Ceilings(self.hardware.peaks, [[0, bandwidth]], 0.0, source="data sheet")


def allowed_cores(variables: Mapping[str, str]) -> list[dict[str, str]]:
    """For each logical core that the user's variables allow, return the variables with which a process takes it.

    NEURON_RT_VISIBLE_CORES names cores, and takes precedence. NEURON_RT_NUM_CORES allows that many of those that are
    free, and 0 allows all.
    """
    if named := variables.get("NEURON_RT_VISIBLE_CORES"):
        ranges = [[int(end) for end in part.split("-")] for part in named.split(",")]
        return [{"NEURON_RT_VISIBLE_CORES": str(core)} for ends in ranges for core in range(ends[0], ends[-1] + 1)]
    count = int(variables.get("NEURON_RT_NUM_CORES") or 0) or CORES_OF_ANY_CHIP
    return [{"NEURON_RT_NUM_CORES": "1"} for _ in range(count)]
