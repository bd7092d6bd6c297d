"""Runs a frozen trunk on image files by the quickest route that the machine has."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from da_keras.backbones import bfloat16, onnx_graph, winograd
from da_keras.backbones.backbone import Backbone
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.progress import log, threaded

BATCH = 32


def _engine(backbone: Backbone) -> str:
    if tf.config.get_visible_devices("GPU"):
        return "tensorflow-gpu"
    if not backbone.pretrained:  # Converting takes a while, which pays only for a trunk that later runs use again.
        return "tensorflow-cpu"
    return "bfloat16" if bfloat16.supported() and not backbone.config.exact_features else "onnxruntime"


def is_rounded(backbone: Backbone) -> bool:
    """Whether the cached features can differ enough from the exported model's to change a label."""
    return _engine(backbone) == "bfloat16"


def feature_cache(backbone: Backbone, engine: str = "") -> Cache:
    return Cache(backbone.config.cache, "features", {**backbone.recipe(), "engine": engine or _engine(backbone)})


def _crop(entry: Entry, backbone: Backbone) -> np.ndarray:
    inner = slice(backbone.margin, backbone.margin + backbone.size)
    return rows.resize(entry.pixels(backbone.side), backbone.side)[inner, inner]


def _through_onnxruntime(backbone: Backbone) -> rows.Extractor:
    """One image per core at a time: no core waits for another, and no feature depends on its batch."""
    cache = Cache(backbone.config.cache, "graphs", backbone.recipe())
    graph = cache.get("trunk")
    if graph is None:
        log.info("Preparing %s for fast extraction. This happens once.", backbone.config.backbone)
        proto = onnx_graph.convert(backbone.frozen_trunk)
        winograd.rewrite(proto)
        graph = proto.SerializeToString()
        cache.put("trunk", graph)
    session = onnx_graph.open_session(graph, threads=1)

    def features(entry: Entry) -> np.ndarray:
        return session.run(None, {"x": _crop(entry, backbone)[None]})[0][0]

    return lambda entries: threaded(features, entries)


def _in_bfloat16(backbone: Backbone) -> rows.Extractor:
    forward = bfloat16.forward(backbone.frozen_trunk)
    return lambda entries: threaded(lambda entry: forward(_crop(entry, backbone)), entries)


def _through_tensorflow(backbone: Backbone) -> rows.Extractor:
    """Pads every batch to one shape, so that no feature depends on where an interrupted run stopped."""
    trunk = backbone.frozen_trunk
    forward = tf.function(lambda x: trunk(x, training=False), jit_compile=_engine(backbone) == "tensorflow-gpu")

    def extract(entries: Iterable[Entry]) -> Iterator[np.ndarray]:
        crops = threaded(lambda entry: _crop(entry, backbone), entries)
        while batch := list(itertools.islice(crops, BATCH)):
            yield from forward(np.stack(batch + batch[:1] * (BATCH - len(batch)))).numpy()[: len(batch)]

    return extract


def extractor(backbone: Backbone) -> rows.Extractor:
    routes = {"onnxruntime": _through_onnxruntime, "bfloat16": _in_bfloat16}
    return routes.get(_engine(backbone), _through_tensorflow)(backbone)


def exact_reader(backbone: Backbone) -> Callable[[Sequence[Entry]], np.ndarray]:
    """Gives float32 features of a few images, for which converting the trunk would not pay."""
    cache, extract = feature_cache(backbone, "tensorflow-cpu"), functools.cache(lambda: _through_tensorflow(backbone))
    return lambda entries: rows.feature_rows(entries, cache, extract, "close calls")
