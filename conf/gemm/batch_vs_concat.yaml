# A batch as a dimension, against the batch folded into the rows.
dtype: float16
sweeps:
  batch_vs_concat: {form: [linear, concat], batch: 4, m: 2048, k: x, n: 2048, start: 64, stop: 4032, step: 64}
