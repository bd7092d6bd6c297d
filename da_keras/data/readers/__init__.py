"""Finds images and their labels in folders, lists and TFDS data sets."""
