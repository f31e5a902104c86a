"""Checked matrix-multiplication benchmarks. What this module exports is the whole Python API."""

from flopline.errors import Unsupported

__all__ = ["Unsupported"]
__version__ = "0.1.0"
