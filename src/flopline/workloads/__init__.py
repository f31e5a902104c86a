"""GEMM shapes from users' files and from models' configs."""
