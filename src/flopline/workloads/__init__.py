"""Workloads: GEMM shapes with their counts, from files, running programs and models' configs, and their totals."""
