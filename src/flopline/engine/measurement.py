"""What one round finds out about a case and a kernel."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from flopline.results.record import Status


@dataclass(frozen=True, kw_only=True)
class Visit:
    status: Status
    reason: str | None = None
    samples: list[float] = field(default_factory=list)  # seconds of one call, each the mean of a block
    calls: int = 0
    # For each checked pair of operands and output, by digest: its two errors and the limit.
    verified: dict[str, list[float]] = field(default_factory=dict)
    error: float | None = None  # of an output that failed
    details: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    conditions: dict[str, Any] = field(default_factory=dict)
    yardsticks: dict[str, float] = field(default_factory=dict)  # the seconds of each, as the samples met them
    waiting_share: float = 0.0  # of the turns, for which other processes held the cores
    cost_seconds: float = 0.0
    measured_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
