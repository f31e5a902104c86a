# Large batches.
dtype: float16
sweeps:
  large_batch: {form: linear, batch: [16, 32], m: 2048, k: x, n: 2048, start: 64, stop: 32704, step: 64}
