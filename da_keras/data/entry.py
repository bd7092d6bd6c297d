"""One image of a domain."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from da_keras.data.decode import decode
from da_keras.errors import UserError


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """An image file.

    Attributes:
        name: the path that the user knows it by: relative to the folder, or as written in the list.
        path: where to read it.
        label: its class, if known.
        digest: the SHA-256 of its bytes, once it has been checked.
    """

    name: str
    path: Path
    label: str | None = None
    digest: str = ""

    def pixels(self, side: int | None = None) -> np.ndarray:
        """Decodes the very bytes that were checked, so that nothing is cached under another file's digest."""
        data = self.path.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise UserError(f"{self.path} changed while the command was running.")
        return decode(data, side)
