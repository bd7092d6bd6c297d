"""Runs a frozen trunk on image files by the quickest route that the machine has."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from da_keras.backbones.backbone import Backbone
from da_keras.backbones.copying import working_copy
from da_keras.backbones.transformer import Transformer
from da_keras.data import rows
from da_keras.data.cache import Cache
from da_keras.data.entry import Entry
from da_keras.features import bfloat16, onnx_graph, precision, transformer_graph, winograd
from da_keras.progress import threaded, waiting

# The engines that compute in float32. The others are "int8", "bfloat16" and a GPU's Keras policy.
EXACT = ("onnxruntime", "tensorflow-cpu", "tensorflow-gpu")

_CPU_BATCH = 8
_GPU_BATCH = 256

Extractor = Callable[[Iterable[Entry]], Iterator[np.ndarray]]


def _has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def choose_engine(backbone: Backbone, exact: bool) -> str:
    if _has_gpu():
        mixed = backbone.pretrained and not exact and precision.on_gpus() != "float32"
        return precision.on_gpus() if mixed else "tensorflow-gpu"
    # Converting takes a while, which pays only for a trunk that later runs use again. A user's may not convert.
    if not (backbone.pretrained and backbone.preset.convert):
        return "tensorflow-cpu"
    if exact:
        return "onnxruntime"
    if backbone.preset.int8 and backbone.has_pinned_weights:
        return "int8"
    return "bfloat16" if bfloat16.supported() else "onnxruntime"


def engine_for_few(backbone: Backbone) -> str:
    """The exact engine for a few images, for which converting the trunk would not pay."""
    engine = choose_engine(backbone, exact=True)
    direct = isinstance(backbone.preset.build, Transformer)
    return "tensorflow-cpu" if engine == "onnxruntime" and not direct else engine


def feature_cache(backbone: Backbone, engine: str) -> Cache:
    return Cache(backbone.cache, "features", {**backbone.recipe(), "engine": engine})


def _crop(entry: Entry, backbone: Backbone) -> np.ndarray:
    inner = slice(backbone.margin, backbone.margin + backbone.size)
    return rows.resize(entry.pixels(backbone.side), backbone.side)[inner, inner]


def _session(backbone: Backbone, int8: bool) -> Any:
    if isinstance(backbone.preset.build, Transformer):
        return transformer_graph.open_session(backbone, int8)
    cache = Cache(backbone.cache, "graphs", backbone.recipe())
    graph = cache.get("trunk")
    if graph is None:
        trunk = backbone.frozen_trunk
        with waiting(f"Preparing {backbone.name} for fast extraction, once"):
            proto = onnx_graph.convert(trunk)
            winograd.rewrite(proto)
        graph = proto.SerializeToString()
        cache.put("trunk", graph)
    return onnx_graph.open_session(graph, threads=1)


def _one_by_one(backbone: Backbone, forward: Callable[[np.ndarray], np.ndarray]) -> Extractor:
    """One image per core at a time: no core waits for another, and no feature depends on its batch."""
    return lambda entries: threaded(lambda entry: forward(_crop(entry, backbone)), entries)


def _in_batches(backbone: Backbone, trunk: keras.Model) -> Extractor:
    """Pads every batch to one shape, so that no feature depends on where an interrupted run stopped.

    A GPU's batch is halved until it fits.
    """
    # A user's own network may have layers that XLA lacks.
    xla = _has_gpu() and bool(backbone.preset.convert)
    forward = tf.function(lambda x: tf.cast(trunk(x, training=False), tf.float32), jit_compile=xla, autograph=False)
    pixels = backbone.size**2 / 224**2
    size = max(1, int(_GPU_BATCH / max(1, pixels)) if _has_gpu() else int(_CPU_BATCH / max(1 / 4, pixels)))

    def features(batch: list[np.ndarray]) -> Iterator[np.ndarray]:
        nonlocal size
        while batch:
            part = batch[:size]
            try:
                with precision.true_float32():
                    found = forward(np.stack(part + part[:1] * (size - len(part)))).numpy()
            except tf.errors.ResourceExhaustedError:
                if size == 1:
                    raise
                size //= 2
            else:
                batch = batch[size:]
                yield from found[: len(part)]

    def extract(entries: Iterable[Entry]) -> Iterator[np.ndarray]:
        crops = threaded(lambda entry: _crop(entry, backbone), entries)
        while batch := list(itertools.islice(crops, size)):
            yield from features(batch)

    return extract


def extractor(backbone: Backbone, engine: str) -> Extractor:
    if engine in ("onnxruntime", "int8"):
        session = _session(backbone, engine == "int8")
        return _one_by_one(backbone, lambda image: session.run(None, {"x": image[None]})[0][0])
    trunk = backbone.frozen_trunk
    if engine == "bfloat16":
        return _one_by_one(backbone, bfloat16.forward(trunk))
    return _in_batches(backbone, trunk if engine in EXACT else working_copy(trunk, engine))
