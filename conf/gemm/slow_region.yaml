# Hidden sizes around 24,000.
dtype: float16
sweeps:
  slow_region: {form: linear, batch: 2048, m: 4, k: x, n: x, start: 22976, stop: 25024, step: 64}
