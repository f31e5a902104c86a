# The output layer, one vocabulary size after another.
dtype: float16
sweeps:
  vocabulary: {form: linear, m: 8192, k: 14336, n: x, start: 51136, stop: 51264}
