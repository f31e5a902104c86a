"""From settings to plans and tasks: everything that a measurement depends on, as plain data."""
