"""`DomainAdapter`, the Keras model that trains one tower on both domains."""

from da_keras.model.adapter import DomainAdapter

__all__ = ["DomainAdapter"]
