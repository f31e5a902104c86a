"""The `flopline` command."""
