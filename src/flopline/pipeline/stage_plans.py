"""The plans of all the pipeline's stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flopline.config.compose import compose
from flopline.errors import BadInput
from flopline.families import FAMILIES
from flopline.planning import planner as plans
from flopline.planning.project import Project
from flopline.planning.sources import Sources

COMPILED_FAMILIES = ("chain", "fp8")


@dataclass(frozen=True)
class StagePlans:
    by_stage: dict[str, Any]
    device: list[Any]  # the arguments of devices.find, as configured
    read: list[Path]  # the files and folders, other than the configuration, that went into the plans


def plan_stages(project: Project, overrides: Sequence[str] = ()) -> StagePlans:
    config = compose(project, overrides)
    for key in ("family", "out", "shard"):
        if getattr(config.shared, key):
            raise BadInput(f"{key}: this key is for `flopline run`; the pipeline measures every family")
    sources = Sources(project.kernel_folders)
    benches = {family: plans.plan_bench(config, family, sources) for family in FAMILIES}
    for family in FAMILIES:
        if family != "sparse":  # whose cases are known only after `fetch`
            benches[family].cases(Path())
    compiles = {family: plans.plan_compile(benches[family]) for family in COMPILED_FAMILIES}
    by_stage = {
        "fetch": plans.dump(plans.plan_fetch(config, sources)),
        "compile": {family: plans.dump(plan) for family, plan in compiles.items() if plan},
        **{family: plans.dump(plan) for family, plan in benches.items()},
    }
    shared = config.shared
    return StagePlans(by_stage, [shared.device, shared.neuron.target, shared.neuron.lnc], sorted(sources.read))
