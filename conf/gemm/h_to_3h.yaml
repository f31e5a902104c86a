# The QKV projection, with 8192 tokens arranged in three ways.
dtype: float16
sweeps:
  h_to_3h_b4: {form: linear, batch: 4, m: 2048, k: x, n: 3x, start: 128, stop: 32640, step: 128}
  h_to_3h_b2048: {form: linear, batch: 2048, m: 4, k: x, n: 3x, start: 128, stop: 32640, step: 128}
  h_to_3h_flat: {form: linear, m: 8192, k: x, n: 3x, start: 128, stop: 32640, step: 128}
