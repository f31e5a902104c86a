"""What both stand-ins for torch_neuronx share: the operator that runs an NKI kernel, and a log of what was asked."""

import json
import os
import pkgutil
from pathlib import Path

import torch


def log(**entry):
    with Path(os.environ["STANDIN_LOG"]).open("a") as file:
        print(json.dumps(entry), file=file)


def log_import():
    """Note an import of the SDK, with the variables that it and the runtime would read."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(("NEURON_RT_", "NKI_"))}
    with Path(os.environ["STANDIN_LOG"]).with_suffix(".imports").open("a") as file:
        print(json.dumps(variables), file=file)


@torch.library.custom_op("standin::nki", mutates_args=())
def nki(tensors: list[torch.Tensor], kernel: str, numbers: list[int], cores: int) -> torch.Tensor:
    assert cores == int(os.environ["NEURON_LOGICAL_NC_CONFIG"]), "the launch must match the runtime's cores"
    return pkgutil.resolve_name(kernel)[cores].run(*tensors, *numbers)
