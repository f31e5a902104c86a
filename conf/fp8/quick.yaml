# Sized for two CPU cores.
cases:
  - {m: 128, k: 1024, n: 512, tiles: [1, 1, 2]}
  - {m: 256, k: 2048, n: 1024, tiles: [2, 2, 16]}
  - {m: 128, k: 4096, n: 512, tiles: [1, 1, 32]}
