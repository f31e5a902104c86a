# What `dvc repro` measures. Any key of docs/configuration.md can be added; null keeps the preset's value.
families: [gemm, sparse, chain, fp8, mhc]
dataset:
  source: generated  # dlmc downloads the real collection; or a folder, an archive or a URL
device: auto
threads: null  # every physical core that this process may use
epoch: 0  # raise it to measure everything again

protocol:
  preset: quick
  seconds: null
  timeout: null

gemm:
  preset: quick
  dtype: null
  kernels: null
  cases: null
  file: null  # a CSV or TSV of your own shapes
sparse:
  preset: quick
  dtype: null
  kernels: null
chain:
  preset: quick
  dtype: null
  kernels: null
  cases: null
fp8:
  preset: quick
  dtype: null
  kernels: null
  cases: null
mhc:
  preset: quick
  dtype: null
  kernels: null
  cases: null
# To measure an operation of your own, set it up like this and add its name to `families`.
# attention:
#   operation: mine.attention
#   kernels: [reference, mine.fused]
