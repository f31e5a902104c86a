# The cases of test_double_row_matmul.py in AWS's nki-samples.
# The latency limit is the one that the original sets for its own kernel, on one Trainium2 core.
cases:
  - {m: 512, k: 16384, n: 1024, tiles: [2, 2, 16], latency_limit_us: 320}
  - {m: 512, k: 16384, n: 1024, tiles: [4, 1, 32]}
  - {m: 512, k: 16384, n: 1024, tiles: [4, 2, 128]}
