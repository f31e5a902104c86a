# One shape, for Hydra sweeps: gemm=shape gemm.m=256,512 --multirun
kernels: [torch, numpy@cpu]
m: 1024
k: 1024
n: 1024
