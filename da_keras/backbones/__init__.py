"""Pretrained networks: a file per architecture, presets as data, and weight loading.

They are made of Keras's own layers and `keras.ops` alone, so a saved classifier loads without this package.
"""

NO_WEIGHTS = "none"
