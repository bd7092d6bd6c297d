"""A frozen trunk's features of a list of images, each extracted once and then read from the cache."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from da_keras.backbones.backbone import Backbone
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.features import extraction
from da_keras.progress import bar


def fill_cache(entries: Sequence[Entry], cache: Cache, start: Callable[[], extraction.Extractor], role: str) -> None:
    """Extracts and stores the missing features one by one, so that an interruption loses next to nothing."""
    if missing := [entry for entry in entries if cache.get(entry.digest) is None]:
        features = bar(start()(missing), f"Features of the {role}", len(missing))
        for entry, row in zip(missing, features, strict=True):
            cache.put(entry.digest, row.astype("<f4").tobytes())


def feature_rows(
    entries: Sequence[Entry], cache: Cache, start: Callable[[], extraction.Extractor], role: str
) -> np.ndarray:
    """Features `[N, D]`. The engine is started only if some are missing from the cache."""
    fill_cache(entries, cache, start, role)

    def load(entry: Entry) -> np.ndarray:
        data = cache.get(entry.digest)
        # Someone may have cleared the cache meanwhile.
        return next(start()([entry])) if data is None else np.frombuffer(data, "<f4")

    return rows.stack(map(load, entries), len(entries), cache.folder)


class FeatureReader:
    """Reads through the machine's quickest engine, or with `exact` through its quickest one in float32."""

    def __init__(self, backbone: Backbone, exact: bool = False) -> None:
        self.backbone = backbone
        self._engine = extraction.choose_engine(backbone, exact)
        self._start = functools.cache(lambda engine: extraction.extractor(backbone, engine))

    @property
    def is_rounded(self) -> bool:
        """Whether its features can differ enough from the exported model's to change a label."""
        return self._engine == "bfloat16"

    def _route(self, engine: str) -> tuple[Cache, Callable[[], extraction.Extractor]]:
        return extraction.feature_cache(self.backbone, engine), lambda: self._start(engine)

    def fill(self, entries: Sequence[Entry], role: str) -> None:
        fill_cache(entries, *self._route(self._engine), role)

    def rows(self, entries: Sequence[Entry], role: str) -> np.ndarray:
        return feature_rows(entries, *self._route(self._engine), role)

    def exact_rows(self, entries: Sequence[Entry]) -> np.ndarray:
        """Float32 features of a few images, for which converting the trunk would not pay."""
        return feature_rows(entries, *self._route("tensorflow-cpu"), "close calls")
