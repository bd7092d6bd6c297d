"""Flags and messages: all that stands behind the commands."""
