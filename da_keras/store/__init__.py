"""The run directory, its schema, and a migration for each older format."""
