# A projection from 3h to h.
dtype: float16
sweeps:
  3h_to_h: {form: linear, batch: 2048, m: 4, k: 3x, n: x, start: 64, stop: 32704, step: 64}
