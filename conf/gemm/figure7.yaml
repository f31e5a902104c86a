# Figure 7 of "The Case for Co-Designing Model Architectures with Hardware".
dtype: float16
sweeps:
  figure7: {m: 2048, k: 2048, n: x, start: 64, stop: 32704, step: 64}
