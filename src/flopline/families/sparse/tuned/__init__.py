"""Flopline's own kernels, which show what the hardware can do: numba on the CPU, Triton on CUDA."""
