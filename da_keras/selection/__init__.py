"""Label-free study of the target, choice between candidates, and calibration. It works on NumPy arrays."""
