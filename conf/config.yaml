# Each folder here is a group of presets. A key that no preset sets has the default in docs/configuration.md.
defaults:
  - _self_
  - dataset: generated
  - protocol: quick
  - gemm: quick
  - sparse: quick
  - chain: quick
  - fp8: quick
  - mhc: quick

device: auto
epoch: 0
