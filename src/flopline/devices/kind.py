"""What a vendor's folder tells Flopline about its devices before any worker has opened one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flopline.devices.hardware import Hardware, label

if TYPE_CHECKING:
    from flopline.schema import Schema


class DeviceKind(ABC):
    """Each folder of `flopline.devices` exports one of these as `KIND`. It must not import torch."""

    name: str  # The value of `device=` that chooses it.
    makes: tuple[str, ...] = ()  # The makes of accelerator that it serves, as `census` names them.
    is_numbered = False  # Whether `device=NAME:1` chooses the second device of this kind.
    libraries: tuple[str, ...] = ()  # Packages whose versions are stored with this kind's results.
    tuning_variables: tuple[str, ...] = ()  # Prefixes of the environment variables that change its speed.

    @abstractmethod
    def find(self, index: int, settings: Mapping[str, Any]) -> Hardware:
        """Describe one device, or raise `Absent` with the reason why it cannot be used."""

    def settings_schema(self) -> "type[Schema] | None":
        """Return the schema of the config section that has this kind's name, if there is such a section."""
        return None

    def may_be_present(self) -> bool:
        """Say whether `device=auto` should look for this kind."""
        return True

    def device_names(self) -> list[str]:
        """List the devices that `flopline status` reports on."""
        return [self.name]

    def lock_name(self, hardware: Hardware) -> str:
        """Return a name that is the same for this device in every process of the host."""
        return label(hardware.device)

    def other_processes(self, hardware: Hardware) -> list[int]:
        """List the processes that use the device. This is asked before any worker has opened it."""
        return []
