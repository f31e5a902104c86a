"""A matmul in FP8 whose left operand is quantised inside the call."""
