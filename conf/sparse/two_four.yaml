# Every layer pruned to two of every four, for the sparse tensor cores of NVIDIA's cards.
layers: "*"
sparsities: 0.5
two_four: true
dtype: float16
n: 4096
kernels: [dense, semi_structured]
