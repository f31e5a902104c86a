# Sized for two CPU cores.
cases:
  - {batch: 1, n: 64, layers: 16}
  - {batch: 1, n: 128, layers: 16}
  - {batch: 1, n: 256, layers: 16}
  - {batch: 1, n: 512, layers: 16}
  - {batch: 2, n: 128, layers: 200, bias: false}
