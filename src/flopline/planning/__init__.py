"""From conf/, params.yaml and overrides to plans: everything that a stage depends on, as plain data."""
