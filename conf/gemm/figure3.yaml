# Figure 3 of "The Case for Co-Designing Model Architectures with Hardware".
dtype: float16
sweeps:
  figure3: {m: x, k: 4096, n: x, values: [32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]}
