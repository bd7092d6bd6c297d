"""One image of a domain."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from da_keras.data.decode import decode, to_png
from da_keras.data.depth import Range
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
        range: its domain's black and white, if it has more than 8 bits and does not declare them.
    """

    name: str
    path: Path
    label: str | None = None
    digest: str = ""
    content: bytes | None = dataclasses.field(default=None, repr=False)
    range: Range | None = None

    @property
    def key(self) -> str:
        """Names its pixels in a cache. The same bytes give other pixels under another range."""
        if self.range is None:
            return self.digest
        return hashlib.sha256(f"{self.digest} {self.range.black:.17g} {self.range.white:.17g}".encode()).hexdigest()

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


def shared_ranges(entries: Iterable[Entry]) -> dict[str, list[float]]:
    """The ranges on which the entries agree. Where cameras differ, no one range is right for their next images."""
    found = sorted({entry.range for entry in entries if entry.range})
    kinds = [kind for kind, _, _ in found]
    return {kind: [black, white] for kind, black, white in found if kinds.count(kind) == 1}
