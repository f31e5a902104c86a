"""Whether workers find torch's compiler already imported, which spares each of them seconds."""

from pathlib import Path

import pytest

KERNEL = """
import gc, os, sys
from flopline.families.mhc import kernels

COMPILER = "torch._inductor.compile_fx"

def note(name):
    assert gc.isenabled()
    with open(name, "a") as log:
        print(COMPILER in sys.modules, file=log)

def compiles(*operands):
    note("kernel.log")
    return kernels.compiled(*operands)

def sets_a_variable(*operands):
    note("kernel.log")
    os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"] = "1"
    sys.modules[COMPILER] = sys  # This stands in for the import, which would take seconds.
    return kernels.eager(*operands)

def needs_no_compiler(*operands):
    note("kernel.log")
    return kernels.eager(*operands)

def rival(*operands):
    note("rival.log")
    return kernels.eager(*operands)
"""


@pytest.mark.parametrize(
    ("kernel", "is_shared"), [("compiles", True), ("sets_a_variable", False), ("needs_no_compiler", False)]
)
def test_later_rounds_find_the_compiler_only_if_that_is_useful_and_safe(flopline, kernel, is_shared):
    Path("noting.py").write_text(KERNEL)
    outcome = flopline.run("mhc", "cases=2x4x64", f"kernels=[noting.{kernel},noting.rival]", "protocol.rounds=2")
    assert [result["status"] for result in outcome.json] == ["ok", "ok"], outcome.stderr
    for log in ("kernel.log", "rival.log"):
        assert Path(log).read_text().split() == ["False", str(is_shared)]
