"""What the commands do: settings, the run directory, the job and the benchmark suite."""
