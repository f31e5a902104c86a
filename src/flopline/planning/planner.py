"""The plans themselves. Each holds all that its stage depends on, and nothing else."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from flopline import devices, storage
from flopline.config.compose import Config
from flopline.devices import host
from flopline.devices.hardware import Hardware
from flopline.engine.compiling import compiler_versions
from flopline.engine.job import Job, Kernel, Protocol
from flopline.errors import BadInput
from flopline.families import problem_module, settings_type
from flopline.families.gemm import family as shapes
from flopline.families.gemm.cases import Settings as GemmSettings
from flopline.families.sparse.cases import Settings as SparseSettings
from flopline.families.sparse.datasets import layout
from flopline.families.sparse.datasets.source import Source
from flopline.operations.base import Case, FamilySettings, select_cases
from flopline.planning import environment as fingerprint
from flopline.planning.sources import Sources
from flopline.schema import validate

P = TypeVar("P")

MEASURING_CODE = ("flopline.engine.loop", "flopline.engine.server")


@dataclass(frozen=True)
class FetchPlan:
    source: Source
    selection: layout.Selection | None  # None if the collection is not needed
    stamp: str | None = None
    code: str = ""


@dataclass(frozen=True)
class BenchPlan:
    job: Job
    settings: dict[str, Any]
    only: str | None

    def family_settings(self) -> FamilySettings:
        return validate(settings_type(self.job.family), self.settings, self.job.family)

    def cases(self, data: Path) -> list[Case]:
        return select_cases(self.family_settings(), data, self.only)


def plan_fetch(config: Config, sources: Sources) -> FetchPlan:
    sparse = config.families["sparse"]
    assert isinstance(sparse, SparseSettings)
    selection, source = sparse.selection(), config.shared.dataset
    if not selection:
        return FetchPlan(Source(), None)
    if sparse.needs_real and source.generated:
        source = source.model_copy(update={"source": "dlmc"})
    files = source.files(selection)
    stamp = None if files is None else sources.data_digest(Path(source.source), files)
    return FetchPlan(source, selection, stamp, sources.digest(["flopline.families.sparse.datasets.fetch"]))


def plan_bench(
    config: Config, family: str, sources: Sources, *, find_kernels: bool = True, hardware: Hardware | None = None
) -> BenchPlan:
    shared = config.shared
    hardware = hardware or devices.find(shared.device, shared.neuron.target, shared.neuron.lnc)
    settings = config.families[family].on(hardware.kind)
    if isinstance(settings, GemmSettings):
        settings = shapes.resolved(settings, hardware.kind, sources)
    names = dict.fromkeys(settings.kernels)
    job = Job(
        family=family,
        kernels=tuple(sources.kernel(family, name) if find_kernels else Kernel(name, "", "") for name in names),
        hardware=hardware,
        threads=shared.threads or host.usable_cores(),
        protocol=shared.protocol,
        options=settings.options,
        search_steps=getattr(settings, "search", 0),
        versions=fingerprint.versions(hardware),
        environment=fingerprint.environment(),
        depends_on={
            "epoch": shared.epoch,
            "measuring": sources.digest([*MEASURING_CODE, hardware.module]),
            "family": sources.digest([problem_module(family)]),
            **_matrices(config, settings, sources),
        },
    )
    return BenchPlan(job, settings.model_dump(mode="json", exclude_none=True), shared.only)


def _matrices(config: Config, settings: FamilySettings, sources: Sources) -> dict[str, str]:
    if not isinstance(settings, SparseSettings):
        return {}
    if not settings.matrices:
        return {"matrices": storage.digest(dump(plan_fetch(config, sources)))}
    place = Path(settings.matrices)
    try:
        return {"matrices": sources.data_digest(place, layout.matrix_files(place))}
    except BadInput as error:
        raise BadInput(f"sparse.matrices: {error}") from None


def plan_compile(bench: BenchPlan) -> BenchPlan | None:
    """The same cases, without anything that only timing depends on; None if no kernel loads a model."""
    job = bench.job
    kernels = tuple(kernel for kernel in job.kernels if kernel.compiler)
    if not kernels:
        return None
    reduced = replace(
        job,
        kernels=kernels,
        hardware=job.hardware.as_target(),
        threads=1,
        versions=compiler_versions(job),
        protocol=Protocol(),
        environment={},
        depends_on={"family": job.depends_on["family"]},
    )
    return BenchPlan(reduced, {**bench.settings, "kernels": [kernel.name for kernel in kernels]}, bench.only)


def dump(plan: Any) -> Any:
    return TypeAdapter(type(plan)).dump_python(plan, mode="json")


def load(kind: type[P], file: Path) -> P:
    if not file.exists():
        raise BadInput(f"{file} is missing; run `dvc repro`, which plans first")
    return TypeAdapter(kind).validate_python(json.loads(file.read_text(encoding="utf-8")))
