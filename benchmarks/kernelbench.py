"""Runs KernelBench's levels 1 and 2 on this machine with their sizes shrunk, in float32.

    python benchmarks/kernelbench.py FOLDER

FOLDER is a clone of github.com/ScalingIntelligence/KernelBench, or the folder in it that holds level1/ and level2/.
Each problem gets two solutions: its own model, and its own model with an output that is 1% too large. The exit
status is 1 unless 90% of the first kind end as `ok` or `unchecked`, and none of the second kind as `ok`.
"""

import ast
import sys
import tempfile
from collections import Counter
from pathlib import Path

import flopline

# No size is shrunk that is this small already, so kernel sizes, strides and numbers of groups stay as they are.
SMALL = 16
# A problem is tried with each of these as its largest size, until one works and is small enough.
LARGEST_SIZES = (256, 64, 32, 16)
MAX_BYTES, MAX_FLOPS = 2**22, 2**28

SAME = "class ModelNew(Model):\n    pass\n"
OFF = "class ModelNew(Model):\n    def forward(self, *inputs):\n        return super().forward(*inputs) * 1.01\n"


def shrunk(source, largest):
    """Cap every whole number that the file's top level assigns. Products such as 2048 * 2 count as one number."""

    class Cap(ast.NodeTransformer):
        def visit_Constant(self, node):
            return ast.Constant(min(node.value, largest)) if type(node.value) is int else node

        def visit_BinOp(self, node):
            if all(isinstance(part, ast.BinOp | ast.Constant | ast.operator) for part in ast.walk(node)):
                return self.visit_Constant(ast.Constant(eval(ast.unparse(node))))
            return self.generic_visit(node)

    tree = ast.parse(source)
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            is_batch = any(getattr(target, "id", "") == "batch_size" for target in statement.targets)
            statement.value = ast.Constant(SMALL // 4) if is_batch else Cap().visit(statement.value)
    return ast.unparse(tree)


def fits(problem):
    """Say whether a shrunk problem runs and is small enough, by trying it on torch's meta device."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    names = {}
    try:
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            exec(problem, names)
            inputs = names["get_inputs"]()
            output = names["Model"](*names["get_init_inputs"]())(*inputs)
    except Exception:
        return False
    size = sum(x.nbytes for x in [*inputs, output] if isinstance(x, torch.Tensor))
    return size <= MAX_BYTES and counter.get_total_flops() <= MAX_FLOPS


def statuses(file, scratch):
    """Return the results of the two solutions, each as its status and its reason."""
    versions = [shrunk(file.read_text(), largest) for largest in LARGEST_SIZES]
    problem = scratch / file.name
    problem.write_text(next(filter(fits, versions), versions[-1]))
    try:
        results = flopline.run(
            problem, [scratch / "same.py", scratch / "off.py"], protocol={"calls": 1, "warmup_calls": 0}
        )
    except ValueError as error:
        return [("refused", str(error))] * 2
    return [(result.status, result.reason) for result in results]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder = folder / "KernelBench" if (folder / "KernelBench").is_dir() else folder
    files = sorted(file for level in ("level1", "level2") for file in (folder / level).glob("*.py"))
    if not files:
        sys.exit(f"{folder} has no level1/ or level2/ with problems in it")
    same, off = Counter(), Counter()
    with tempfile.TemporaryDirectory() as name:
        Path(name, "same.py").write_text(SAME)
        Path(name, "off.py").write_text(OFF)
        for file in files:
            (status, reason), (off_status, _) = statuses(file, Path(name))
            same[status] += 1
            off[off_status] += 1
            if status != "ok" or off_status != "wrong":
                print(f"{file.parent.name}/{file.stem}: {status}, and {off_status} when 1% off; {reason}", flush=True)
    print(f"Of {len(files)} problems, with their own model: {dict(same)}; with an output 1% off: {dict(off)}")
    sys.exit(same["ok"] + same["unchecked"] < 0.9 * len(files) or off["ok"] > 0)
