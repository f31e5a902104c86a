"""Dense shape sweeps."""
