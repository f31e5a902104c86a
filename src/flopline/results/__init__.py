"""Results and verdicts: their records, and storing, merging and comparing them."""
