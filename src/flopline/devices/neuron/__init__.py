"""AWS Neuron's chips."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flopline.devices import census
from flopline.devices.hardware import Hardware
from flopline.devices.kind import DeviceKind
from flopline.devices.neuron import aws

if TYPE_CHECKING:
    from flopline.schema import Schema


class Neuron(DeviceKind):
    name = "neuron"
    makes = (aws.MAKE,)
    tuning_variables = ("NEURON_CC_FLAGS",)

    def find(self, index: int, settings: Mapping[str, Any]) -> Hardware:
        return aws.find(settings.get("target"), settings.get("lnc"))

    def settings_schema(self) -> "type[Schema]":
        # Imported here, so that a pipeline with nothing to do can find its device without pydantic.
        from flopline.devices.neuron.settings import NeuronSettings

        return NeuronSettings

    def may_be_present(self) -> bool:
        return aws.MAKE in census.makes() or bool(aws.chips())

    def other_processes(self, hardware: Hardware) -> list[int]:
        return [process.get("pid") for chip in aws.chips()[:1] for process in chip.get("neuron_processes") or []]


KIND = Neuron()
