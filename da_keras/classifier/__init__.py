"""The trained model with its preprocessing and its decision rule, and the runtimes that open it."""
