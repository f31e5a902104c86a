# For your own weights, pruned by magnitude: sparse=pruned sparse.matrices=model.safetensors
ops: spmm
sparsities: [0.5, 0.7, 0.8, 0.9, 0.95, 0.98]
kernels: [dense, torch_csr, tiled@cpu]
