"""The Slurm front end: it runs the jobs of a multirun through submitit."""
