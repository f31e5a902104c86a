# What the EleutherAI cookbook's mm_flops.py runs. Meant for an accelerator.
defaults:
  - hidden_size
  - vocabulary
