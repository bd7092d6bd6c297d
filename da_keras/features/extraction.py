"""Runs a frozen trunk on image files by the quickest route that the machine has."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from da_keras.backbones.backbone import Backbone
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.features import bfloat16, onnx_graph, winograd
from da_keras.progress import log, threaded

BATCH = 32

Extractor = Callable[[Iterable[Entry]], Iterator[np.ndarray]]


def choose_engine(backbone: Backbone, exact: bool) -> str:
    if tf.config.get_visible_devices("GPU"):
        return "tensorflow-gpu"
    if not backbone.pretrained:  # Converting takes a while, which pays only for a trunk that later runs use again.
        return "tensorflow-cpu"
    return "bfloat16" if bfloat16.supported() and not exact else "onnxruntime"


def feature_cache(backbone: Backbone, engine: str) -> Cache:
    return Cache(backbone.cache, "features", {**backbone.recipe(), "engine": engine})


def _crop(entry: Entry, backbone: Backbone) -> np.ndarray:
    inner = slice(backbone.margin, backbone.margin + backbone.size)
    return rows.resize(entry.pixels(backbone.side), backbone.side)[inner, inner]


def _through_onnxruntime(backbone: Backbone) -> Extractor:
    """One image per core at a time: no core waits for another, and no feature depends on its batch."""
    cache = Cache(backbone.cache, "graphs", backbone.recipe())
    graph = cache.get("trunk")
    if graph is None:
        log.info("Preparing %s for fast extraction. This happens once.", backbone.name)
        proto = onnx_graph.convert(backbone.frozen_trunk)
        winograd.rewrite(proto)
        graph = proto.SerializeToString()
        cache.put("trunk", graph)
    session = onnx_graph.open_session(graph, threads=1)

    def features(entry: Entry) -> np.ndarray:
        return session.run(None, {"x": _crop(entry, backbone)[None]})[0][0]

    return lambda entries: threaded(features, entries)


def _in_bfloat16(backbone: Backbone) -> Extractor:
    forward = bfloat16.forward(backbone.frozen_trunk)
    return lambda entries: threaded(lambda entry: forward(_crop(entry, backbone)), entries)


def _through_tensorflow(backbone: Backbone) -> Extractor:
    """Pads every batch to one shape, so that no feature depends on where an interrupted run stopped."""
    trunk = backbone.frozen_trunk
    forward = tf.function(lambda x: trunk(x, training=False), jit_compile=bool(tf.config.get_visible_devices("GPU")))

    def extract(entries: Iterable[Entry]) -> Iterator[np.ndarray]:
        crops = threaded(lambda entry: _crop(entry, backbone), entries)
        while batch := list(itertools.islice(crops, BATCH)):
            yield from forward(np.stack(batch + batch[:1] * (BATCH - len(batch)))).numpy()[: len(batch)]

    return extract


def extractor(backbone: Backbone, engine: str) -> Extractor:
    routes = {"onnxruntime": _through_onnxruntime, "bfloat16": _in_bfloat16}
    return routes.get(engine, _through_tensorflow)(backbone)
