"""Turning `gemm.file` and `gemm.model` into plain shapes, so that a plan changes exactly when they do."""

from pathlib import Path

from flopline.errors import BadInput
from flopline.families.gemm.cases import Settings
from flopline.planning.sources import Sources
from flopline.workloads.models import spec
from flopline.workloads.shape_file import read_shapes


def resolved(settings: Settings, kind: str, sources: Sources) -> Settings:
    usual = settings.dtype or (None if kind == "cpu" or not (settings.model or settings.search) else ("bfloat16",))
    if settings.file and settings.cases:
        raise BadInput("gemm.file and gemm.cases both list shapes; set one of them to null")
    shapes = settings.cases
    if settings.file:
        sources.read.add(Path(settings.file))
        shapes = tuple(read_shapes(Path(settings.file)))
    elif settings.model and not shapes:
        sources.read.update(filter(None, [spec.config_file(settings.model.config)]))
        shapes = tuple(gemm.shape() for gemm in spec.trace(settings.model).gemms)
    return settings.model_copy(update={"cases": shapes, "dtype": usual, "file": None, "model": None})
