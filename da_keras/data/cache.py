"""A cache of bytes by image content, which several runs may share."""

import contextlib
import zlib
from pathlib import Path
from typing import Any

from da_keras import files
from da_keras.data import decode


class Cache:
    """One file per image, written atomically and closed by a checksum. A damaged entry counts as missing.

    Args:
        root: the cache directory.
        kind: the name of the sub-folder.
        recipe: a JSON value that holds everything besides the image that affects the stored bytes.
    """

    def __init__(self, root: Path, kind: str, recipe: Any = None) -> None:
        self.folder = root / kind / files.fingerprint([decode.VERSION, recipe])[:24]

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / digest

    def _checksum(self, digest: str, value: bytes) -> bytes:
        return zlib.crc32(value, zlib.crc32((self.folder.name + digest).encode())).to_bytes(4)

    def get(self, digest: str) -> bytes | None:
        try:
            data = self._path(digest).read_bytes()
        except OSError:
            return None
        return data[:-4] if data[-4:] == self._checksum(digest, data[:-4]) else None

    def put(self, digest: str, value: bytes) -> None:
        """Stores nothing if the cache is read-only or full, which costs the next run time and this one nothing."""
        with contextlib.suppress(OSError), files.atomic(self._path(digest), sync=False) as temporary:
            temporary.write_bytes(value + self._checksum(digest, value))
