"""The training loop, checkpoints, devices and the run directory."""
