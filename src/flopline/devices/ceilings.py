"""The highest rates that a device was measured to reach, or that its data sheet promises."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: dict[str, float]  # The keys are number types, such as "float32".
    # Each entry is [working set in bytes, bytes per second], by growing size. The last is for main memory.
    bandwidths: list[list[float]]
    call_seconds: float  # This is the time of the smallest possible call.
    # These are the FLOP/s that the hardware cannot exceed, by number type, where a loop of bare instructions shows it.
    hard_limits: dict[str, float] = field(default_factory=dict)
    source: str = "measured"
    waiting_share: float = 0.0  # The share of their measurement for which other processes held the device.

    @property
    def memory_bytes_per_second(self) -> float:
        return self.bandwidths[-1][1]

    def bytes_per_second(self, working_set: float) -> float:
        """Return the bandwidth ceiling for a working set of this many bytes.

        It starts from the largest measured set that is no larger, so the ceiling errs on the high side.
        """
        below = max((size for size, _ in self.bandwidths if size <= working_set), default=0)
        return max(rate for size, rate in self.bandwidths if size >= below)

    def best_of(self, other: "Ceilings") -> "Ceilings":
        def higher(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
            return {name: max(rate, theirs.get(name, 0.0)) for name, rate in ours.items()}

        rates = {step[0]: step[1] for step in other.bandwidths}
        return Ceilings(
            higher(self.flops_per_second, other.flops_per_second),
            [[size, max(rate, rates.get(size, 0.0))] for size, rate in self.bandwidths],
            min(self.call_seconds, other.call_seconds),
            higher(self.hard_limits, other.hard_limits),
            self.source,
        )
