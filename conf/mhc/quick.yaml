# Sized for two CPU cores. The first three cases measure call overhead; the last is larger than most caches.
kernels: [torch, compiled, fused]
cases:
  - {batch: 1, n: 4, c: 1280}
  - {batch: 2, n: 4, c: 1920}
  - {batch: 4, n: 4, c: 2560}
  - {batch: 64, n: 4, c: 2560}
  - {batch: 1024, n: 4, c: 2560}
