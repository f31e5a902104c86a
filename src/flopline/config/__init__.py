"""The Hydra front end: it turns conf/, params.yaml and overrides into settings."""
