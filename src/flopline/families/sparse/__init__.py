"""Pruned matrices times a matrix, a vector or another pruned matrix."""
