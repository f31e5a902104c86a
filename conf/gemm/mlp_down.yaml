# An MLP's projection from 4h to h.
dtype: float16
sweeps:
  mlp_down: {m: 2048, k: 4x, n: x, start: 64, stop: 32704, step: 64}
