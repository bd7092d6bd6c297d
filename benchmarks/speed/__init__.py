"""Our speed beside PyTorch's."""
