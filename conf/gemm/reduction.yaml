# A longer and longer sum.
dtype: float16
sweeps:
  reduction: {m: 2048, k: x, n: 2048, start: 64, stop: 32704, step: 64}
