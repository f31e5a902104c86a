# Seconds of timing for a case and a kernel, over all rounds.
seconds: 0.075
