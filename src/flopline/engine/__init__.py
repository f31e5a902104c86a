"""The measuring engine: workers that take turns, checks, timing and the journal. It names no family or vendor."""
