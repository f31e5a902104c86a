# More and more rows.
dtype: float16
sweeps:
  rows: {m: x, k: 2048, n: 2048, start: 64, stop: 32704, step: 64}
