# Sized for two CPU cores.
kernels: [torch, numpy@cpu]
sweeps:
  square: {m: x, k: x, n: x, values: [32, 64, 128, 256, 512, 768, 1024]}
  rows: {m: x, k: 1024, n: 1024, values: [1, 4, 16, 64, 256]}
  alignment: {m: 256, k: 512, n: x, start: 504, stop: 520, step: 1}
  forms: {form: [linear, concat, bmm], batch: 4, m: 128, k: x, n: 256, values: [64, 512]}
  layouts: {layout: [nt, tn, tt], m: x, k: x, n: x, values: [256, 512]}
  float64: {dtype: float64, m: x, k: x, n: x, values: [256, 768]}
  tf32: {device: cuda, dtype: tf32, m: x, k: x, n: x, values: [1024, 4096]}
  large: {device: cuda, dtype: [float32, float16, bfloat16], m: x, k: x, n: x, values: [2048, 4096, 8192]}
  # As a layer, because without 16-bit instructions the plain layout is slower still.
  16-bit: {dtype: [float16, bfloat16], form: linear, m: x, k: x, n: x, values: [256, 512]}
