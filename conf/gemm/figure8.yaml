# Figure 8 of "The Case for Co-Designing Model Architectures with Hardware": waves.
dtype: float16
sweeps:
  figure8: {m: 2304, k: 4096, n: x, start: 1536, stop: 6144, step: 64}
