"""What users do, on real pairs of domains. `python -m benchmarks.histories --help` lists the histories."""
