# Sized for a GPU, whose FP8 tensor cores need a large product to show their gain.
cases:
  - {m: 4096, k: 4096, n: 4096, tiles: [1, 1, 16]}
  - {m: 8192, k: 8192, n: 8192, tiles: [1, 1, 16]}
