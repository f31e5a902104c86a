# The three cases of TileOPs' bench_mhc_post.py, and batches large enough to show bandwidth.
kernels: [torch, compiled, fused, tileops@cuda]
cases:
  - {batch: 1, n: 4, c: 1280}
  - {batch: 2, n: 4, c: 1920}
  - {batch: 4, n: 4, c: 2560}
  - {batch: 1024, n: 4, c: 2560}
  - {batch: 4096, n: 4, c: 2560}
  - {batch: 16384, n: 4, c: 2560}
