# One large projection.
dtype: float16
sweeps:
  projection: {form: linear, batch: 2048, m: 4, k: x, n: x, values: [13056]}
