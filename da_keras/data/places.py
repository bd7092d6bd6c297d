"""Where data is kept besides the user's own folders."""

import dataclasses
import os
from pathlib import Path

import platformdirs

TFDS_PREFIX = "tfds:"


def default_cache() -> Path:
    return Path(os.environ.get("DA_KERAS_CACHE") or platformdirs.user_cache_dir("da_keras"))


@dataclasses.dataclass(frozen=True)
class Places:
    """The cache, and a folder with local copies of the benchmark data sets, if there is one."""

    cache: Path = dataclasses.field(default_factory=default_cache)
    data_dir: Path | None = None
