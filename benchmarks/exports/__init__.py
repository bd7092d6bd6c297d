"""A run's exports in every runtime that they are meant for."""
