"""Rates that the hardware cannot have delivered."""

from dataclasses import dataclass

# A stated peak is exceeded by a little when clocks boost. A measured one is only the best that was tried.
STATED_MARGIN = 1.15
MEASURED_MARGIN = 1.5


@dataclass(frozen=True)
class Peak:
    flops_per_second: float
    measured: bool = False


def implausible(flops_per_second: float, peak: Peak) -> str | None:
    """The reason, if the rate is clearly beyond the peak."""
    if flops_per_second <= peak.flops_per_second * (MEASURED_MARGIN if peak.measured else STATED_MARGIN):
        return None
    return (
        f"{flops_per_second / 1e9:,.1f} GFLOP/s is beyond the peak of {peak.flops_per_second / 1e9:,.1f}; "
        "the call may skip work, or return before it is done"
    )
