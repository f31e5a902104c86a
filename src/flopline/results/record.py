"""The result record, its identity, and its JSON Lines files. docs/results.md describes every field."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from flopline import storage
from flopline.errors import BadInput
from flopline.results.fields import Details, Latency, Origin, Roofline, StoredProtocol, SweepPoint

FORMAT = 1

Status = Literal["ok", "unsupported", "unchecked", "out_of_memory", "wrong", "implausible", "timeout", "error"]
FAILURES = ("wrong", "implausible", "timeout", "error")


class Identity(NamedTuple):
    """Two results with the same identity are measurements of the same thing.

    Code that matches results more loosely blanks some of these fields with `without`.
    """

    machine: str
    device: str
    threads: int
    family: str
    case: str
    kernel: str
    options: str
    cache: str | None
    job: str

    def without(self, *names: str) -> tuple[object, ...]:
        return tuple(None if name in names else value for name, value in zip(self._fields, self, strict=True))


@dataclass(frozen=True, kw_only=True)
class Result:
    """What was found out about one kernel on one case. Its attributes are the fields of its JSON."""

    format: int = FORMAT
    machine: str
    hardware: str = ""  # The processor or accelerator as its maker names it. Older results lack it.
    device: str
    threads: int
    family: str
    name: str = ""
    kernel: str
    status: Status
    reason: str | None = None
    seconds: float | None = None
    flops: int
    bytes: int
    error: float | None = None
    worst_error: float | None = None
    labels: list[str] = field(default_factory=list)
    case: dict[str, Any]
    sweep: SweepPoint | None = None
    details: Details = field(default_factory=Details)
    info: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    latency: Latency | None = None
    interval: list[float] | None = None
    drifting: bool = False
    roofline: Roofline | None = None
    measured_at: str
    versions: dict[str, str]
    protocol: StoredProtocol
    job: str = ""
    source: str = ""
    origin: Origin = field(default_factory=Origin)
    yardsticks: dict[str, list[float]] = field(default_factory=dict)
    samples: list[list[float]] = field(default_factory=list)

    @property
    def identity(self) -> Identity:
        return Identity(
            machine=self.machine,
            device=self.device,
            threads=self.threads,
            family=self.family,
            case=repr(sorted(self.case.items())),
            kernel=self.kernel,
            options=json.dumps(self.options, sort_keys=True) if self.options else "",
            cache=self.protocol.get("cache"),
            job=self.job,
        )

    @property
    def place(self) -> str:
        """The machine with its thread count or its device, as people read it."""
        if self.device != "cpu":
            return f"{self.machine}, {self.device}"
        return f"{self.machine}, {self.threads} {'thread' if self.threads == 1 else 'threads'}"

    @property
    def title(self) -> str:
        return self.name or " ".join(f"{name}={value}" for name, value in self.case.items())

    @property
    def failed(self) -> bool:
        """Whether this result fails its run."""
        return self.status in FAILURES or bool(self.latency and self.latency["missed"])

    @property
    def is_emulated_or_simulated(self) -> bool:
        """Whether its time says nothing about hardware that has the case's arithmetic."""
        return "emulated" in self.labels or "simulated" in self.labels

    @property
    def is_busy(self) -> bool:
        """Whether other processes held the cores, so that its time is too long."""
        return "busy" in self.labels

    @property
    def worth_retrying(self) -> bool:
        return self.failed or self.status == "out_of_memory" or self.is_busy

    def detail(self, name: str) -> Any:
        """Return an entry of `details` that only some families or devices write, or None."""
        return self.details.get(name)

    def setup(self, prefix: str = "") -> dict[str, Any]:
        """Return the versions, the tuning variables and the protocol in one mapping.

        `prefix` is put before the protocol's keys.
        """
        nested = ("environment", "thread_pools")
        protocol = {prefix + name: value for name, value in self.protocol.items() if name not in nested}
        return {**self.versions, **self.protocol.get("environment", {}), **protocol}


def write_results(path: Path, results: Iterable[Result]) -> None:
    storage.write_text(path, "".join(json.dumps(vars(result), allow_nan=False) + "\n" for result in results))


def read_results(path: Path) -> list[Result]:
    return parse_results(path.read_bytes(), str(path))


def parse_results(content: bytes, name: str) -> list[Result]:
    lines = content.decode("utf-8-sig", errors="replace").split("\n")
    return [_parse(line, f"{name}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]


@cache
def _validator() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def _parse(line: str, place: str) -> Result:
    try:
        fields = from_json(line)  # This is three times as quick as the json module on the samples.
        is_newer = fields["format"] > FORMAT
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{place}: not a Flopline result ({error})") from None
    if is_newer:
        raise BadInput(f"{place}: format {fields['format']} needs a newer Flopline")
    try:
        result = _validator().validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{place}: not a Flopline result ({'.'.join(map(str, first['loc']))}: {first['msg']})") from None
    if result.status == "ok" and not 0 < (result.seconds or 0) < math.inf:
        raise BadInput(f"{place}: not a Flopline result (it is ok, but its seconds are {result.seconds!r})")
    return result
