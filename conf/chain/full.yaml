# The published case of AWS's matmult_linear.py.
cases:
  - {batch: 1, n: 1024, layers: 1000, bias: true}
