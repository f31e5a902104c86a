"""A model's GEMMs, found by running it on torch's meta device, and nearby sizes that might be quicker."""
