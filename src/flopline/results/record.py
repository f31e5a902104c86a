"""The result record, and reading and writing it. docs/results.md describes every field."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic_core import from_json

from flopline import storage
from flopline.errors import BadInput

FORMAT = 1

Status = Literal["ok", "unsupported", "out_of_memory", "wrong", "implausible", "timeout", "error"]
FAILURES = ("wrong", "implausible", "timeout", "error")


@dataclass(frozen=True, kw_only=True)
class Result:
    format: int = FORMAT
    machine: str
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
    sweep: dict[str, Any] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    latency: dict[str, Any] | None = None
    interval: list[float] | None = None
    drifting: bool = False
    roofline: dict[str, Any] | None = None
    measured_at: str
    versions: dict[str, str]
    protocol: dict[str, Any]
    job: str = ""
    source: str = ""
    origin: dict[str, Any] = field(default_factory=dict)
    yardsticks: dict[str, list[float]] = field(default_factory=dict)
    samples: list[list[float]] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, int, str, str, str]:
        """What two results are matched by."""
        case = repr(sorted(self.case.items()))
        return self.machine, self.device, self.threads, self.family, case, self.kernel

    @property
    def place(self) -> str:
        """Where it ran, for people."""
        where = f"{self.threads} thread{'s' * (self.threads != 1)}" if self.device == "cpu" else self.device
        return f"{self.machine}, {where}"

    @property
    def title(self) -> str:
        return self.name or " ".join(f"{name}={value}" for name, value in self.case.items())

    def setup(self, prefix: str = "") -> dict[str, Any]:
        """The versions, the tuning variables and the protocol in one mapping. `prefix` marks the last."""
        plain = {prefix + name: x for name, x in self.protocol.items() if name not in ("environment", "thread_pools")}
        return {**self.versions, **self.protocol.get("environment", {}), **plain}

    @property
    def failed(self) -> bool:
        """Whether this result fails its run."""
        return self.status in FAILURES or bool(self.latency and self.latency["missed"])

    @property
    def imitated(self) -> bool:
        """Whether its time says nothing about hardware that has the case's arithmetic."""
        return "emulated" in self.labels or "simulated" in self.labels

    @property
    def worth_retrying(self) -> bool:
        return self.failed or self.status == "out_of_memory"


STATUSES = get_args(Status)
KINDS: dict[str, Any] = {
    **dict.fromkeys(("case", "versions", "protocol"), dict),
    **dict.fromkeys(("machine", "device", "family", "kernel", "measured_at"), str),
    **dict.fromkeys(("flops", "bytes"), int | float),
}
FIELDS = frozenset(Result.__dataclass_fields__)


def write_results(path: Path, results: Iterable[Result]) -> None:
    storage.write_text(path, "".join(json.dumps(vars(result), allow_nan=False) + "\n" for result in results))


def read_results(path: Path) -> list[Result]:
    return parse_results(path.read_bytes(), str(path))


def parse_results(content: bytes, name: str) -> list[Result]:
    lines = content.decode("utf-8-sig", errors="replace").split("\n")
    return [_parse(line, f"{name}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]


def _parse(line: str, place: str) -> Result:
    try:
        fields = from_json(line)  # three times as quick as json on the samples
        if fields["format"] > FORMAT:
            raise BadInput(f"{place}: format {fields['format']} needs a newer Flopline")
        result = Result(**{name: value for name, value in fields.items() if name in FIELDS})
        _check_kinds(result)
        return result
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(f"{place}: not a Flopline result ({error})") from None


def _check_kinds(result: Result) -> None:
    for name, kind in KINDS.items():
        if not isinstance(getattr(result, name), kind):
            raise ValueError(f"its {name} is {getattr(result, name)!r}")
    if result.status not in STATUSES:
        raise ValueError(f"its status is {result.status!r}")
    if result.status == "ok" and not (isinstance(result.seconds, int | float) and 0 < result.seconds < math.inf):
        raise ValueError(f"it is ok, but its seconds are {result.seconds!r}")
