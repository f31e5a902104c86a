"""Flopline's own sparse kernels for the CPU, in numba."""
