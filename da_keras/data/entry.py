"""One image of a domain."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from da_keras.data.decode import decode, to_png
from da_keras.errors import UserError


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """An image file.

    Attributes:
        name: the path that the user knows it by: relative to the folder, or as written in the list.
        path: where to read it.
        label: its class, if known.
        digest: the SHA-256 of its bytes, once it has been checked.
        content: those bytes, if it is held in memory and has no file.
    """

    name: str
    path: Path
    label: str | None = None
    digest: str = ""
    content: bytes | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of_pixels(cls, name: str, pixels: np.ndarray, label: str | None = None) -> "Entry":
        content = to_png(pixels)
        return cls(name, Path(name), label, hashlib.sha256(content).hexdigest(), content)

    def read_bytes(self) -> bytes:
        return self.path.read_bytes() if self.content is None else self.content

    def pixels(self, side: int | None = None) -> np.ndarray:
        """Decodes the very bytes that were checked, so that nothing is cached under another file's digest."""
        data = self.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise UserError(f"{self.path} changed while the command was running.")
        return decode(data, side)
