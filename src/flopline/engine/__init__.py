"""How kernels are measured: in workers that take turns, checked, and journalled as they go."""
