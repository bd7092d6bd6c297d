"""Opens any of our model formats in its own runtime, behind one interface."""

import functools
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from da_keras.classifier.metadata import METADATA, check_format
from da_keras.classifier.model import load_classifier
from da_keras.classifier.runtime import Outputs, Runtime
from da_keras.data.rows import resize
from da_keras.errors import UserError, brief
from da_keras.features import onnx_graph
from da_keras.progress import CORES, some

BYTES_SIGNATURE = "serving_default"
PIXELS_SIGNATURE = "serving_pixels"


def _unservable_nodes(folder: Path) -> list[str]:
    """Nodes that need XLA, which TF Serving disables, or that call Python or touch files other than the weights."""
    proto = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    found = []
    for graph in (meta.graph_def for meta in proto.meta_graphs):
        for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
            compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
            if compiled or node.op.startswith("Xla") or "PyFunc" in node.op or node.op in ("ReadFile", "WriteFile"):
                found.append(f"{node.name} ({'needs XLA' if compiled else node.op})")
    return found


def _exported(
    metadata: dict[str, Any], outputs: Callable[[np.ndarray], Outputs], from_bytes: Callable[..., Outputs] | None = None
) -> Runtime:
    return Runtime(metadata, lambda images: outputs(images)["probabilities"], outputs, from_bytes)


def _from_saved_model(folder: Path) -> Runtime:
    metadata = json.loads((folder / "assets.extra" / METADATA).read_text(encoding="utf-8"))
    if nodes := _unservable_nodes(folder):
        raise UserError(f"The SavedModel has nodes that a classifier for TF Serving must not have: {some(nodes, 3)}.")
    loaded = tf.saved_model.load(str(folder))

    def call(signature: str, value: Any) -> Outputs:
        return {name: output.numpy() for name, output in loaded.signatures[signature](tf.constant(value)).items()}

    return _exported(metadata, functools.partial(call, PIXELS_SIGNATURE), functools.partial(call, BYTES_SIGNATURE))


def _from_onnx(path: Path) -> Runtime:
    session = onnx_graph.open_session(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map[METADATA])
    names = [output.name for output in session.get_outputs()]
    return _exported(metadata, lambda images: dict(zip(names, session.run(None, {"images": images}), strict=True)))


def _from_tflite(path: Path) -> Runtime:
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as archive:
        metadata = json.loads(archive.read(METADATA))
    run = Interpreter(str(path), num_threads=CORES).get_signature_runner()

    def outputs(images: np.ndarray) -> Outputs:
        rows = [run(images=resize(image, metadata["side"])[None]) for image in images]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    return _exported(metadata, outputs)


def versions(base: Path) -> list[Path]:
    """The numbered folders in a TF Serving base folder, oldest first."""
    return sorted((path for path in base.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def open_model(path: Path) -> Runtime:
    """Opens a run directory, a `.keras`, `.onnx` or `.tflite` file, or a SavedModel: in a base folder, the newest."""
    if not path.exists():
        raise UserError(f"--model: {path} does not exist.")
    if path.suffix == ".keras" or (path / "run.json").exists() or (path / "model.keras").exists():
        return load_classifier(path).runtime
    try:
        if path.is_dir():
            runtime = _from_saved_model((versions(path) or [path])[-1])
        else:
            runtime = _from_tflite(path) if path.suffix == ".tflite" else _from_onnx(path)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each runtime and parser has exception types of its own.
        raise UserError(
            f"{path} is damaged, or is not a run directory, .keras file, SavedModel, ONNX or LiteRT file from da_keras "
            f"({type(error).__name__}: {brief(error)})."
        ) from error
    check_format(runtime.metadata, path)
    return runtime
