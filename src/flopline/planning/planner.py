"""Planning an operation's measurements. A plan holds all that they depend on, and nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flopline import devices
from flopline.devices import host
from flopline.devices.hardware import Hardware
from flopline.engine.job import Candidate, Entry, Job
from flopline.engine.protocol import Protocol
from flopline.engine.session.compiling import compiler_versions
from flopline.engine.session.estimate import estimate_seconds
from flopline.engine.workspace import Workspace
from flopline.errors import BadInput
from flopline.families import built_in
from flopline.families.user.cases import Settings as CustomSettings
from flopline.operations.base import Case, FamilySettings, select_cases
from flopline.operations.family import Context, Family, Kernel
from flopline.planning import environment
from flopline.planning.building import Builder, require_known_native_code
from flopline.planning.settings import Config, Section
from flopline.schema import validate
from flopline.sources import Sources
from flopline.sources.native import is_library
from flopline.sources.watch import Watch
from flopline.system import storage
from flopline.system.memo import Memo

MEASURING_CODE = ("flopline.engine.session.session", "flopline.engine.processes.fork_server")


@dataclass(frozen=True)
class Plan:
    """The pipeline stores these as JSON, and DVC reruns a stage when its plans change."""

    job: Job
    kernels: tuple[Kernel, ...]
    settings: dict[str, Any]
    only: str | None
    fetch: dict[str, Any] | None = None  # What the family must fetch before its cases can be listed.

    def family_settings(self) -> FamilySettings:
        schema = CustomSettings if "operation" in self.job.origin else built_in()[self.job.family].settings
        return validate(schema, self.settings, self.job.family)

    def cases(self, data: Path | None = None) -> list[Case]:
        """List the cases. `data` is the folder of fetched files. Without it, they are fetched into the user's cache."""
        return select_cases(self.family_settings(), data or self._fetch_into_cache(), self.only)

    def as_task(self, folders: Sequence[str], hashed: Mapping[Path, str], data: Path | None = None) -> "Task":
        return Task(self, self.cases(data), Workspace(tuple(folders)), hashed)

    def for_compiling(self) -> "Plan | None":
        """Drop everything that only the timing depends on. Return None if no kernel loads a model."""
        kernels = tuple(kernel for kernel in self.kernels if kernel.compiler)
        if not kernels:
            return None
        job = replace(
            self.job,
            hardware=self.job.hardware.as_compile_target(),
            threads=1,
            versions=compiler_versions(self.job),
            protocol=Protocol(),
            environment={},
            depends_on={"family": self.job.depends_on["family"]},
        )
        settings = {**self.settings, "kernels": [kernel.name for kernel in kernels]}
        return replace(self, job=job, kernels=kernels, settings=settings)

    def _fetch_into_cache(self) -> Path:
        folder = storage.cache_folder() / "data" / storage.digest(self.fetch)
        if self.fetch:
            with storage.lock(folder.with_suffix(".lock")):
                if not storage.is_intact(folder):
                    built_in()[self.job.family].fetch(self.fetch, folder)
                    storage.seal(folder)
        return folder


@dataclass(frozen=True)
class Task:
    """A plan whose cases have been listed, so that it is ready to be measured."""

    plan: Plan
    cases: list[Case]
    workspace: Workspace
    hashed: Mapping[Path, str]  # The source files that went into the plan, each with its digest.
    family: Family | None = None  # `ab` needs it, to find each side's kernels.
    out: Path | None = None
    overrides: Sequence[str] = field(default=())  # The command line's, if it came from one.

    @property
    def job(self) -> Job:
        return self.plan.job

    def candidates(self) -> list[Candidate]:
        return [Candidate(self.job, kernel, self.workspace) for kernel in self.plan.kernels]

    def entries(self) -> Iterator[Entry]:
        return (Entry(candidate, case) for candidate in self.candidates() for case in self.cases)

    def watch(self) -> Watch:
        return Watch(self.hashed)

    def estimate_seconds(self, case: Case) -> float:
        """Estimate the time that measuring a case takes, over all its rounds and kernels."""
        return estimate_seconds(self.job, case) * self.job.protocol.round_count * len(self.plan.kernels)

    def with_job(self, **changes: Any) -> "Task":
        return replace(self, plan=replace(self.plan, job=replace(self.job, **changes)))


@dataclass(frozen=True)
class Planner:
    sources: Sources
    passed_kernels: Mapping[str, Kernel] = field(default_factory=dict)  # Callables from Python, by their names.
    finds_kernels: bool = True  # `ab` finds them later for each side, as one may exist only in a revision.
    in_process: bool = False  # Whether the cases are only checked in this process.
    builder: Builder | None = None  # Without one, nothing is built, as when the cases are only listed.
    memo: Memo = field(default_factory=Memo)

    @property
    def root(self) -> Path:
        """The benchmark repository, or outside one the current folder."""
        return Path(self.sources.folders[-1])

    def plan(self, config: Config, section: Section, hardware: Hardware | None = None) -> Plan:
        shared, given = config.shared, section.settings
        hardware = hardware or self._device(config)
        # The build comes first, because the libraries that it makes are among what is hashed.
        build = self.builder.build(given.build) if self.builder else given.build
        sources = sources_for(hardware, self.sources)
        has_revision = bool(self.builder and self.builder.has_revision)
        threads = shared.threads or host.usable_cores()
        context = Context(hardware, sources, threads, shared.protocol.timeout, self.in_process, has_revision, self.memo)
        resolved = section.family.resolve(section.settings, context)
        depends_on = {"epoch": shared.epoch, **resolved.depends_on}
        if not self.in_process:
            depends_on["measuring"] = sources.digest([*MEASURING_CODE, hardware.module])
        if build:
            depends_on["build"] = build
        if given.sources:
            try:
                depends_on["sources"] = sources.patterns_digest(self.root, given.sources)
            except BadInput as error:
                raise BadInput(f"{section.family.name}.sources: {error}") from None
        names = dict.fromkeys(resolved.settings.kernels) if self.finds_kernels else {}
        origin = resolved.origin.copy()
        if build:
            origin["build"] = build
        if given.sources:
            origin["sources"] = list(given.sources)
        if build or given.sources:
            found_by_name = [name for name in names if name not in self.passed_kernels]
            origin["unbuilt_sources"] = self.memo.get(
                ("unbuilt sources", section.family.name, build, given.sources, found_by_name, hardware),
                lambda: {name: self._unbuilt_digest(section, name, hardware) for name in found_by_name},
            )
        job = Job(
            family=resolved.name,
            problem=resolved.problem,
            hardware=hardware,
            threads=threads,
            protocol=shared.protocol,
            options=resolved.settings.options,
            versions=self.memo.get(("versions", hardware), lambda: environment.versions(hardware)),
            environment=environment.tuning_variables(hardware),
            depends_on=depends_on,
            origin=origin,
            description=resolved.description,
        )
        kernels = tuple(self.passed_kernels.get(name) or section.family.find_kernel(name, sources) for name in names)
        if any(name not in section.family.kernels for name in names):
            require_known_native_code(sources, section.family.name, origin)
        settings = resolved.settings.model_dump(mode="json", exclude_none=True)
        return Plan(job, kernels, settings, shared.only, resolved.fetch)

    def _device(self, config: Config) -> Hardware:
        name, settings = config.shared.device, config.devices
        return self.memo.get(("device", name, settings), lambda: devices.find(name, settings))

    def _unbuilt_digest(self, section: Section, kernel: str, hardware: Hardware) -> str:
        """Hash a kernel's files other than libraries, so that another checkout and build of them gives the same."""
        sources = sources_for(hardware, Sources(self.sources.folders, self.sources.revision))
        section.family.find_kernel(kernel, sources)
        sources.patterns_digest(self.root, section.settings.sources or ())
        return storage.digest(sorted((file.name, x) for file, x in sources.hashed.items() if not is_library(file)))

    def task(self, config: Config, hardware: Hardware | None = None) -> Task:
        """Plan the family that `family` chooses, and list its cases."""
        plan, shared = self.plan(config, config.chosen, hardware), config.shared
        cases = plan.cases()
        if not cases:
            if examples := replace(plan, only=None).cases():
                message = f"only={plan.only} matches no case of {plan.job.family}"
                raise BadInput(f"{message}; their names look like {examples[0].name}")
            raise BadInput(f"the {plan.job.family} preset has no case for {plan.job.hardware.kind}")
        # The cases are dealt out in turn, so that every shard of a growing sweep gets a like share of the work.
        number, count = map(int, (shared.shard or "1/1").split("/"))
        out = Path(shared.out) if shared.out else None
        workspace = Workspace(self.sources.folders)
        return Task(plan, cases[number - 1 :: count], workspace, self.sources.hashed, config.chosen.family, out)


def sources_for(hardware: Hardware, sources: Sources) -> Sources:
    """Return a view of the sources that leaves out what cannot change a time on this kind of device."""
    # The host's CPU runs the measuring code whatever the device is.
    others = [type(kind).__module__ for name, kind in devices.kinds().items() if name not in (hardware.kind, "cpu")]
    return sources.on(hardware.kind, others)
