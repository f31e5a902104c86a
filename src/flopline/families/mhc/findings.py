"""What summaries and reports say about mHC-post, which is bound by bandwidth."""

from collections.abc import Iterator
from typing import Any

from flopline.display.findings import Finding, Findings, Section
from flopline.display.tables import figure


class MhcFindings(Findings):
    def headlines(self) -> dict[str, Any]:
        # A case that fits in the cache says nothing about the bandwidth of memory.
        in_memory = [one for one in self.timed if not one.result.details.get("cache_resident")]
        return {
            "shortest_call_us": min(one.seconds for one in self.timed) * 1e6,
            "memory_gb_per_s": max((one.bytes_per_second / 1e9 for one in in_memory), default=None),
        }

    def statements(self, place: str) -> Iterator[Finding]:
        if not (timed := self.timed_at(place)):
            return
        best = min(timed, key=lambda one: (-one.result.bytes, one.seconds))
        result, roofline = best.result, best.result.roofline
        text = f"On {result.title}, {result.kernel} moves {figure(best.bytes_per_second / 1e9)} GB/s"
        if roofline and roofline["bound"] in ("memory", "cache"):
            text += f", {roofline['share']:.0%} of the {roofline['bound']}'s bandwidth"
        if best.speedup and result.kernel != self.baseline:
            text += f", and is {figure(best.speedup)}x as fast as plain torch"
        yield Finding("mHC", text + ".", result.labels)

    def sections(self, several_places: bool) -> Iterator[Section]:
        yield self.sweeps_section(several_places, by_bandwidth=True)
