"""Runs a frozen trunk on image files by the quickest route that the machine has."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from da_keras.backbones import onnx_graph, winograd
from da_keras.backbones.backbone import Backbone
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.progress import log, threaded

_BATCH = 32


def _engine(backbone: Backbone) -> str:
    if tf.config.get_visible_devices("GPU"):
        return "tensorflow-gpu"
    # Converting takes a while, which pays only for a trunk that later runs use again.
    return "onnxruntime" if backbone.pretrained else "tensorflow-cpu"


def feature_cache(backbone: Backbone) -> Cache:
    return Cache(backbone.config.cache, "features", {**backbone.recipe(), "engine": _engine(backbone)})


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


def _through_tensorflow(backbone: Backbone) -> rows.Extractor:
    """Pads every batch to one shape, so that no feature depends on where an interrupted run stopped."""
    trunk = backbone.frozen_trunk
    forward = tf.function(lambda x: trunk(x, training=False), jit_compile=_engine(backbone) == "tensorflow-gpu")

    def extract(entries: Iterable[Entry]) -> Iterator[np.ndarray]:
        crops = threaded(lambda entry: _crop(entry, backbone), entries)
        while batch := list(itertools.islice(crops, _BATCH)):
            yield from forward(np.stack(batch + batch[:1] * (_BATCH - len(batch)))).numpy()[: len(batch)]

    return extract


def extractor(backbone: Backbone) -> rows.Extractor:
    return (_through_onnxruntime if _engine(backbone) == "onnxruntime" else _through_tensorflow)(backbone)
