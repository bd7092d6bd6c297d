"""A frozen trunk's features of a list of images, each extracted once and then read from the cache."""

import collections
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from da_keras.backbones.backbone import Backbone
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.errors import UserError
from da_keras.features import bfloat16, extraction, memory
from da_keras.progress import bar

Start = Callable[[], extraction.Extractor]


def _extract(entries: Sequence[Entry], cache: Cache, start: Start) -> Iterator[np.ndarray]:
    """Stores the features one by one, so that an interruption loses next to nothing."""
    for entry, features in zip(entries, start()(entries), strict=True):
        if not np.isfinite(row := features.astype("<f4")).all():
            raise UserError(
                f"The backbone's features of {entry.path} are not finite. Check its weights, or try --exact_features."
            )
        cache.put(entry.key, row.tobytes())
        yield row


def _each(entries: Sequence[Entry], cache: Cache, start: Start, role: str) -> Iterator[np.ndarray]:
    """New features are passed on as they come, since the cache may not keep them."""
    stored = [cache.get(entry.key) is not None for entry in entries]
    missing = [entry for entry, there in zip(entries, stored, strict=True) if not there]
    new = iter(bar(_extract(missing, cache, start), f"Features of the {role}", len(missing)) if missing else ())
    for entry, there in zip(entries, stored, strict=True):
        if not there:
            yield next(new)
        elif (data := cache.get(entry.key)) is not None:
            yield np.frombuffer(data, "<f4")
        else:  # Someone has cleared the cache meanwhile.
            yield from _extract([entry], cache, start)
    next(new, None)  # Ends the bar.


def feature_rows(
    entries: Sequence[Entry], cache: Cache, start: Start, role: str, width: int | None = None
) -> np.ndarray:
    """The first `width` features of each image. The engine is started only if some are missing from the cache."""
    return rows.stack((row[:width] for row in _each(entries, cache, start, role)), len(entries), cache.folder)


class FeatureReader:
    """Reads through the machine's quickest engine, or with `exact` through its quickest one in true float32."""

    def __init__(self, backbone: Backbone, exact: bool = False) -> None:
        self.backbone = backbone
        self._engine = extraction.choose_engine(backbone, exact)
        # The cache holds every layer, so that the default and the paper's methods share it.
        self._width = None if backbone.layers else backbone.widths[0]
        self._started: dict[str, extraction.Extractor] = {}

    @property
    def is_rounded(self) -> bool:
        """Whether its features can differ enough from the exported model's to change a label."""
        return self._engine not in extraction.EXACT

    def _route(self, engine: str) -> tuple[Cache, Start]:
        def start() -> extraction.Extractor:
            if engine not in self._started:
                self.release()
                self._started[engine] = extraction.extractor(self.backbone.with_layers(True), engine)
                memory.give_back()
            return self._started[engine]

        if engine == "bfloat16":
            bfloat16.start()
        return extraction.feature_cache(self.backbone, engine), start

    def release(self) -> None:
        """Frees the engine, which holds a copy of the weights. It starts again if it is needed."""
        if self._started:
            self._started.clear()
            memory.give_back()

    def fill(self, entries: Sequence[Entry], role: str) -> None:
        collections.deque(_each(entries, *self._route(self._engine), role), maxlen=0)

    def rows(self, entries: Sequence[Entry], role: str) -> np.ndarray:
        """Features `[N, sum(backbone.widths)]`."""
        return feature_rows(entries, *self._route(self._engine), role, self._width)

    def exact_rows(self, entries: Sequence[Entry]) -> np.ndarray:
        """Float32 features of a few images."""
        return feature_rows(entries, *self._route(extraction.engine_for_few(self.backbone)), "close calls", self._width)
