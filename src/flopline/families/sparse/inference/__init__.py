"""`flopline.sparsify`: running a whole pruned model with the tuned kernels."""
