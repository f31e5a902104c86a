"""The tuned CPU kernels against their rivals, as ratios within one run in which the kernels take turns.

    python benchmarks/tuned_kernels.py DLMC [spmm] [dense] [spgemm] [mhc] [peak]

DLMC is a folder or an archive of the collection, or of a part of it. Run nothing else meanwhile.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from harness import run

ONE_OPERATOR = """
import torch

def addcmul(x, h, residual):
    out = torch.empty_like(residual)
    views = residual.view(*h.shape, -1), h[:, :, None], x[:, None, :]
    target = out.view_as(views[0])
    return lambda: (torch.addcmul(*views, out=target), out)[1]
"""
PLAIN_LOOP = """
#include <stdio.h>
#include <omp.h>
typedef float vector __attribute__((vector_size(BYTES)));
int main() {
    double best = 0, steps = 2e6;
    for (int attempt = 0; attempt < 100; attempt++) {
        double start = omp_get_wtime();
        #pragma omp parallel
        {
            volatile float seed = 1e-3f;
            vector sums[12], x = (vector){0} + seed, y = x + 1;
            #pragma GCC unroll 12
            for (int i = 0; i < 12; i++) sums[i] = x * (float)i;
            for (long step = 0; step < (long)steps; step++)
                #pragma GCC unroll 12
                for (int i = 0; i < 12; i++) sums[i] = sums[i] * x + y;
            #pragma GCC unroll 12
            for (int i = 0; i < 12; i++)
                for (int lane = 0; lane < BYTES / 4; lane++) seed += sums[i][lane];
        }
        double rate = omp_get_max_threads() * steps * 12 * 2 * (BYTES / 4) / (omp_get_wtime() - start);
        if (rate > best) best = rate;
    }
    printf("%f", best);
}
"""


def measure(folder, threads, *overrides):
    """For each case, its results by kernel."""
    command = [sys.executable, "-m", "flopline", "run", "--json", "device=cpu", f"threads={threads}", *overrides]
    cases = defaultdict(dict)
    for result in run(command, folder, {**os.environ, "FLOPLINE_CACHE": str(folder / "cache")}).json:
        cases[result["name"]][result["kernel"]] = result
    return list(cases.values())


def gain(case, ours, *rivals):
    return min(case[rival]["seconds"] for rival in rivals) / case[ours]["seconds"]


def spmm(folder, threads, source):
    kernels = "sparse.kernels=[torch_csr,scipy,tiled]"
    cases = measure(folder, threads, "family=sparse", "sparse=layers", source, kernels)
    gains = {c["tiled"]["name"]: gain(c, "tiled", "torch_csr", "scipy") for c in cases if c["tiled"]["case"]["n"] >= 49}
    worst = min(gains, key=gains.get)
    print(f"  sparse@dense, {len(gains)} matrices: {geometric_mean(gains.values()):.2f}x the faster library (target 3)")
    print(f"    least {gains[worst]:.2f}x (target 1), on {worst}")


def dense(folder, threads, source):
    layers = "sparse.layers=[bottleneck_1_block_group4_1_1,bottleneck_3_block_group4_1_1]"
    settings = ["sparse.sparsities=[0.5,0.9]", "sparse.ops=spmm", "sparse.n=256", "sparse.kernels=[dense,tiled]"]
    for case in measure(folder, threads, "family=sparse", source, layers, *settings, "protocol=thorough"):
        shape = case["tiled"]["case"]
        target = 1.2 if shape["sparsity"] < 0.7 else 5
        name = f"{shape['m']}x{shape['k']} at {shape['sparsity']:.1f}"
        print(f"  sparse@dense, {name}: {gain(case, 'tiled', 'dense'):.2f}x torch.mm (target {target})")


def spgemm(folder, threads, source):
    settings = ["sparse=hidden", "sparse.ops=spgemm", "sparse.kernels=[torch_csr,scipy,tiled]"]
    by_sparsity = defaultdict(list)
    for case in measure(folder, threads, "family=sparse", source, *settings):
        by_sparsity[round(case["tiled"]["case"]["sparsity"], 2)].append(gain(case, "tiled", "torch_csr", "scipy"))
    least = ", ".join(f"{min(gains):.1f}x at {sparsity}" for sparsity, gains in sorted(by_sparsity.items()))
    print(f"  sparse@sparse, the least pair against the faster library (target 3): {least}")


def mhc(folder, threads, source):
    (folder / "rival.py").write_text(ONE_OPERATOR)
    settings = ["mhc.cases=[1x4x1280,2x4x1920,4x4x2560]", "mhc.kernels=[torch,rival.addcmul,fused]"]
    cases = measure(folder, threads, "family=mhc", *settings, "protocol.seconds=0.5")
    for rival, name in (("torch", "plain torch (target 3)"), ("rival.addcmul", "one torch.addcmul")):
        print(f"  mhc against {name}: " + ", ".join(f"{gain(case, 'fused', rival):.1f}x" for case in cases))
    settings = ["mhc.cases=4096x4x2560", "mhc.kernels=fused", "protocol.seconds=1", "epoch=1"]  # new ceilings
    [case] = measure(folder, threads, "family=mhc", *settings)
    place = case["fused"]["roofline"]
    print(f"  mhc, batch 4096: {place['share']:.0%} of {place['bytes_per_second'] / 1e9:.1f} GB/s (target 80%)")


def peak(folder, threads, source):
    from flopline.devices.cpu.loops import vector_bits

    (folder / "loop.c").write_text(PLAIN_LOOP)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", f"-DBYTES={vector_bits() // 8}"]
    subprocess.run(["gcc", *flags, "loop.c", "-o", "loop"], cwd=folder, check=True)
    [case] = measure(folder, threads, "family=gemm", "gemm.cases=64x64x64", "gemm.kernels=torch", "epoch=2")
    plain = float(run(["./loop"], folder, {"OMP_NUM_THREADS": str(threads), "OMP_PROC_BIND": "true"}).stdout)
    ours = case["torch"]["roofline"]["peak_flops_per_second"]
    print(f"  float32 peak: {ours / 1e9:.0f} GFLOP/s, {ours / plain:.2f} times a plain C loop's (target 0.9 to 1.1)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spmm, dense, spgemm, mhc, peak)}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1, 2):
            print(f"{count} thread(s)", flush=True)
            for name in sys.argv[2:] or parts:
                parts[name](Path(scratch), count, f"dataset.source={Path(sys.argv[1]).absolute()}")
