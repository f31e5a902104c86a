"""Built-in kernels of four families with a slowdown planted in them, as real extra work, for calibrate.py.

After each call, a kernel goes on multiplying and adding for a share of the time that the call took. For `slowed`, the
variable PLANTED gives that share. `plain` goes through the same wrapper with a share of zero.
"""

import os
import time

from flopline.families.chain import kernels as chain
from flopline.families.gemm import kernels as gemm
from flopline.families.mhc import kernels as mhc
from flopline.families.sparse import kernels as sparse


def with_slowdown(share):
    def kernel(*operands, form=None, layers=None):
        return _with_extra_work(_built_in(operands, form, layers), share)

    return kernel


plain = with_slowdown(0.0)
slowed = with_slowdown(float(os.environ.get("PLANTED", "0")))


def _built_in(operands, form, layers):
    if form:
        return gemm.torch_matmul(*operands, form=form)
    if layers:
        return chain.eager(*operands, layers=layers)
    return sparse.torch_csr(*operands) if len(operands) == 2 else mhc.eager(*operands)


def _with_extra_work(inner, share):
    clock, owed = time.perf_counter, 0.0

    def call():
        nonlocal owed
        start = clock()
        output = inner()
        now = clock()
        owed += share * (now - start)
        # What overshoots is taken off the next call's, so that short calls get the exact share too.
        value = 1.0
        while owed > 0:
            value = value * 1.000001 + 0.5
            then, now = now, clock()
            owed = max(owed - (now - then), -1e-6)
        return output

    return call
