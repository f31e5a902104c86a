"""Which threads the yardsticks run on, and which are stilled, in real workers with real pools."""

import pytest

from flopline.devices import team

KERNELS = {  # its busy threads, and the threads of its process while it is timed
    "in_openmp": (2, 2),
    "in_openblas": (2, 2),
    "alone": (1, 1),
    "in_openmp_at_first": (1, 1),
    "in_its_own_pool": (None, 2),
}


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_kernels_own_threads_are_sampled_and_no_others_are_left(flopline, cache):
    kernels = ",".join(f"threaded.{name}" for name in KERNELS)
    settings = ["gemm.cases=[256x256x256,260x256x256]", "threads=2", "protocol.calls=4", f"protocol.cache={cache}"]
    results = flopline.run("gemm", *settings, f"gemm.kernels=[{kernels}]").json
    found = [(r["kernel"].partition(".")[2], (r["details"]["busy_threads"], r["info"]["fewest"])) for r in results]
    assert found == 2 * [*KERNELS.items()]
    for one in results:
        names = {"gemm", "scalar", "handover"} if one["details"]["busy_threads"] == 2 else {"gemm", "scalar"}
        assert {name for name, [seconds] in one["yardsticks"].items() if seconds > 0} == names


def test_the_slowest_busy_core_counts(monkeypatch):
    cores = [{"gemm": 1.0, "scalar": 4.0}, {"gemm": 3.0, "scalar": 2.0}]
    monkeypatch.setattr(team.YARDSTICKS, "of_busy_threads", lambda launch, threads: cores)
    two = team.Team(2, team.Pool(run=print, rest=print))
    with two.finding():
        pass
    assert two.yardsticks() == {"gemm": 3.0, "scalar": 4.0}
