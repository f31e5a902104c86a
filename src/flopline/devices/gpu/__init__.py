"""NVIDIA's GPUs, and AMD's, which a ROCm build of torch also calls `cuda`."""

from collections.abc import Mapping
from typing import Any

from flopline.devices.gpu import discovery, nvml
from flopline.devices.hardware import Hardware, label
from flopline.devices.kind import DeviceKind


class Cuda(DeviceKind):
    name = "cuda"
    makes = discovery.MAKES
    is_numbered = True
    libraries = ("triton", "tileops")
    tuning_variables = (
        "CUBLAS",
        "CUDA_LAUNCH_",
        "HIPBLASLT_",
        "NVIDIA_TF32_OVERRIDE",
        "PYTORCH_TUNABLEOP_",
        "TORCH_ALLOW_TF32",
        "TORCH_BLAS_",
    )

    def find(self, index: int, settings: Mapping[str, Any]) -> Hardware:
        return discovery.find(index)

    def device_names(self) -> list[str]:
        return [f"cuda:{index}" for index in range(len(discovery.gpus()))] or ["cuda"]

    def lock_name(self, hardware: Hardware) -> str:
        # The index would not do, because CUDA_VISIBLE_DEVICES makes every job's GPU cuda:0.
        return label("cuda", discovery.uuid_of(hardware))

    def other_processes(self, hardware: Hardware) -> list[int]:
        return nvml.Sensors(discovery.uuid_of(hardware)).processes()


KIND = Cuda()
