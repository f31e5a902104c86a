# The output layer, one hidden size after another.
dtype: float16
sweeps:
  hidden_size: {form: linear, m: 8192, k: x, n: 51200, start: 14272, stop: 14400}
