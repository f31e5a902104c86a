# A square output, in fine steps.
dtype: float16
sweeps:
  square_output: {m: x, k: 2048, n: x, start: 64, stop: 4088, step: 8}
