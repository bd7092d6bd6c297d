"""Frozen features: their cache, and the engines that extract them."""
