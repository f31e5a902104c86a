"""Sparse matrices: their files, the DLMC collection, and stand-ins generated in its shapes."""
