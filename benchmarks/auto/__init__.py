"""The default on real pairs of domains. `python -m benchmarks.auto --help` lists the parts."""
