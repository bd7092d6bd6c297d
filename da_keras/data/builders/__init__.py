"""TFDS builders. Importing this package registers them."""

from da_keras.data.builders.digits import HandwrittenDigits, PrintedDigits
from da_keras.data.builders.office import Office31, OfficeCaltech10, OfficeHome

__all__ = ["HandwrittenDigits", "Office31", "OfficeCaltech10", "OfficeHome", "PrintedDigits"]
