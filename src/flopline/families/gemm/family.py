"""The gemm family, as planning and the reports see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from flopline.errors import BadInput
from flopline.families.gemm.cases import Settings
from flopline.operations.family import Context, Family, Resolved, TextReader, as_path
from flopline.results.record import Result
from flopline.workloads.models import spec
from flopline.workloads.shape_file import read_shapes

if TYPE_CHECKING:
    from flopline.display.findings import Findings


class Gemm(Family):
    name = "gemm"
    settings = Settings
    baseline = "torch"
    kernels: ClassVar[Mapping[str, str]] = {
        "torch": "kernels.torch_matmul",
        "numpy": "kernels.numpy_matmul",
    }
    case_keys = ("m", "k", "n", "batch", "form", "layout", "fill")

    def text_keys(self) -> Mapping[str, TextReader]:
        return {"gemm.file": as_path, "gemm.model.config": _as_path_or_hub_name}

    def resolve(self, settings: Settings, context: Context) -> Resolved:
        """Turn `file` and `model` into plain shapes, so that a plan changes exactly when those do."""
        if settings.file and settings.cases:
            raise BadInput("gemm.file and gemm.cases both list shapes; set one of them to null")
        shapes, dtypes = settings.cases, settings.dtype
        if settings.file:
            context.sources.read.add(Path(settings.file))
            shapes = tuple(read_shapes(Path(settings.file)))
        elif settings.model and not shapes:
            context.sources.read.update(filter(None, [spec.config_file(settings.model.config)]))
            shapes = tuple(gemm.shape() for gemm in spec.trace(settings.model).gemms)
        if not dtypes and context.hardware.kind != "cpu" and (settings.model or settings.search):
            dtypes = ("bfloat16",)
        plain = settings.model_copy(update={"cases": shapes, "dtype": dtypes, "file": None, "model": None})
        return super().resolve(plain, context)

    def findings(self, results: Sequence[Result]) -> "Findings":
        from flopline.families.gemm.findings import GemmFindings

        return GemmFindings(results, self.baseline)


def _as_path_or_hub_name(text: str, base: Path) -> str:
    is_path = text.startswith(("/", ".", "~")) or (base / text).exists()
    return as_path(text, base) if is_path else text


FAMILY = Gemm()
