"""Domains from folders, lists and TFDS; decoding; the interleaved pipeline; the feature cache."""
