"""The only way from a front end into the engine.

`functions.py` has the public Python functions. The command line, the pipeline and the cluster use the modules below it.
"""
