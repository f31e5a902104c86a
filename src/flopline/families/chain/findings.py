"""What summaries and reports say about the chain."""

from typing import Any

from flopline.display.findings import Findings


class ChainFindings(Findings):
    def headlines(self) -> dict[str, Any]:
        compile_times = [seconds for one in self.timed if (seconds := one.result.details.get("compile_seconds"))]
        return {
            "best_gflops": max(one.flops_per_second for one in self.timed) / 1e9,
            "compile_seconds": sum(compile_times) if compile_times else None,
        }
