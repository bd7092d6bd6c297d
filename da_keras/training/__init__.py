"""How a tower is trained: the recipe, heads, the trainer, checkpoints and devices."""
