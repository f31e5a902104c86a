# docs/pipeline.md explains this shape. Settings are in params.yaml and conf/.
# `exec` makes a stage the child of DVC itself in any shell, so that it ends when DVC is killed.
stages:
  plan:
    cmd: exec python stages/plan.py
    always_changed: true
    outs:
      - build/plan:
          cache: false
          persist: true
  fetch:
    cmd: exec python stages/fetch.py
    deps:
      - build/plan/fetch.json
    outs:
      - data/dlmc
  compile:
    cmd: exec python stages/compile.py
    deps:
      - build/plan/compile.json
    outs:
      - build/compiled/chain
      - build/compiled/fp8
  # A family that `families` in params.yaml does not list gets an empty plan. `others` measures your own operations.
  bench:
    foreach:
      gemm: {input: stages/bench.py}
      sparse: {input: data/dlmc}
      chain: {input: build/compiled/chain}
      fp8: {input: build/compiled/fp8}
      mhc: {input: stages/bench.py}
      others: {input: stages/bench.py}
    do:
      cmd: exec python stages/bench.py ${key}
      deps:
        - build/plan/${key}.json
        - ${item.input}
      outs:
        - build/raw/${key}.jsonl
  # metrics/ is not declared as an output, because DVC would delete it before the stage runs.
  aggregate:
    cmd: exec python stages/aggregate.py
    always_changed: true
    deps:
      - build/raw/gemm.jsonl
      - build/raw/sparse.jsonl
      - build/raw/chain.jsonl
      - build/raw/fp8.jsonl
      - build/raw/mhc.jsonl
      - build/raw/others.jsonl
    outs:
      - build/outcome.txt:
          cache: false
  # It writes build/report.html, which must outlive the failure that this stage reports.
  report:
    cmd: exec python stages/report.py
    always_changed: true
    deps:
      - build/outcome.txt

metrics:
  - metrics/summary

plots:
  - metrics/plots/gemm:
      {template: conf/plot.json, x: x, y: gflops, x_label: swept size, y_label: GFLOP/s, title: gemm}
  - metrics/plots/sparse:
      {template: conf/plot.json, x: x, y: microseconds, x_label: sparsity, y_label: us a call, title: sparse}
  - metrics/plots/chain:
      {template: conf/plot.json, x: x, y: gflops, x_label: n, y_label: GFLOP/s, title: chain}
  - metrics/plots/fp8:
      {template: conf/plot.json, x: x, y: gflops, x_label: block width along k, y_label: GFLOP/s, title: fp8}
  - metrics/plots/mhc:
      {template: conf/plot.json, x: x, y: gb_per_s, x_label: output elements, y_label: GB/s, title: mhc}
  - metrics/plots/others:
      {template: conf/plot.json, x: x, y: microseconds, x_label: swept field, y_label: us a call, title: your operations}
