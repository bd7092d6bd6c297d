"""Scores, the verdict and the pages. Nothing else reads a target's own labels."""
