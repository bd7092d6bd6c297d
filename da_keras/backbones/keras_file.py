"""A user's own network, from a `.keras` file that is opened without running any code from it."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from da_keras.backbones import description
from da_keras.backbones.copying import working_copy
from da_keras.backbones.layers import join
from da_keras.backbones.presets import TRANSFORMER_RATE, Preset, evenly_spaced
from da_keras.backbones.seeding import seeded
from da_keras.errors import UserError, brief
from da_keras.progress import waiting

# Safe mode refuses most uses of these too, but its messages advise turning it off.
_HOLD_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
_LAST_ACTIVATIONS = tuple(map(keras.activations.get, ("linear", "softmax", "log_softmax", "sigmoid")))
_AFTER_LOGITS = (layers.Activation, layers.Softmax, layers.Flatten, layers.Reshape)
_MAPS = 4
_TRUNK = "trunk"
_FREE_SIZE = 224


def _refuse_code(entry: dict[str, object]) -> None:
    kind, module = entry.get("class_name"), entry.get("module", "keras")
    if isinstance(kind, str) and (kind in _HOLD_CODE or str(module).partition(".")[0] not in ("keras", "builtins")):
        raise UserError(f"its {kind} needs code, which is never run from a model file. Use Keras's own layers.")


@seeded(0)
def _load(path: Path) -> keras.Model:
    """The file's model in float32, with one RGB input and one output. Of a run's `model.keras`, the trunk."""
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
    config.pop("compile_config", None)
    json.loads(json.dumps(config), object_hook=_refuse_code)
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    parts = [inner for layer in model.layers if layer.name == "network" for inner in getattr(layer, "layers", ())]
    model = next((part for part in parts if part.name == _TRUNK), model)
    shapes = [tuple(x.shape[1:]) for x in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][2] != 3 or shapes[0][0] != shapes[0][1]:
        raise UserError(f"it must take one square RGB image [S, S, 3], and takes {', '.join(map(str, shapes))}.")
    if len(model.outputs) != 1:
        raise UserError(f"it must give one tensor of features, and gives {len(model.outputs)}.")
    return model


def _flat(model: keras.Model) -> keras.Model:
    """The same layers with no model among them, so that the inner ones can be read."""
    if not any(isinstance(layer, keras.Model) for layer in model.layers):
        return model

    def call(step: keras.Operation, *inputs: Any, **options: Any) -> Any:
        return step.call(*inputs) if isinstance(step, keras.Model) else step(*inputs, **options)

    def rename(part: keras.Model) -> None:
        for step in keras.Model(part.inputs, part.outputs).operations:
            step.name = f"{step.name}-{next(count)}"
            if isinstance(step, keras.Model):
                rename(step)

    count = itertools.count()
    rename(model)  # Names need only be unique within one model.
    return _flat(
        keras.models.clone_model(keras.Model(model.inputs[0], model.outputs[0]), None, lambda step: step, call)
    )


def _before_classifier(model: keras.Model) -> KerasTensor:
    """What its last linear layer is given, if nothing but a softmax or the like follows. Otherwise its output."""
    for layer in reversed(model.layers):
        kernel = isinstance(layer, layers.Dense) or (isinstance(layer, layers.Conv2D) and layer.kernel_size == (1, 1))
        plain = getattr(layer, "activation", keras.activations.linear) in _LAST_ACTIVATIONS
        if kernel and plain and set(layer.output.shape[1:-1]) <= {1}:
            return layer.input
        if not (plain and isinstance(layer, _AFTER_LOGITS)):
            break
    return model.outputs[0]


def _inner_layers(model: keras.Model) -> list[KerasTensor]:
    """Evenly spaced sums of tokens, if it is a transformer. Otherwise the last map of each of its smallest sizes."""
    steps = [layer for layer in model.layers if isinstance(layer.output, KerasTensor)]
    if tokens := [layer.output for layer in steps if isinstance(layer, layers.Add) and layer.output.ndim == 3]:
        return evenly_spaced(tokens)
    outputs = (layer.output for layer in steps if not isinstance(layer, layers.ZeroPadding2D))
    maps = {x.shape[1:3]: x for x in outputs if x.ndim == 4 and x.shape[1] != 1 and x.shape[3] > 3}
    return list(maps.values())[-_MAPS:]


def _pooled(x: KerasTensor) -> KerasTensor:
    pools = {3: layers.GlobalAveragePooling1D, 4: layers.GlobalAveragePooling2D}
    x = pools[x.ndim]()(x) if x.ndim in pools else x
    if x.ndim != 2 or not x.shape[1]:
        raise UserError(f"it must give features [D], tokens [T, D] or a map [H, W, D], and gives {x.shape[1:]}.")
    return x


def _refuse_probabilities(trunk: keras.Model) -> None:
    noise = np.random.default_rng(0).uniform(0, 255, (1, *trunk.input_shape[1:])).astype(np.float32)
    features = keras.ops.convert_to_numpy(trunk(noise, training=False))
    if features.min() >= 0 and abs(features.sum() - 1) < 1e-5:
        raise UserError("it gives probabilities. Save the part of it that ends at the features.")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with waiting("Loading the backbone"):
            yield
    except MemoryError:
        raise
    except Exception as error:  # Keras fails in many ways on a file that is not its own.
        cause = str(error) if isinstance(error, UserError) else f"it is not a usable Keras model ({brief(error)})."
        raise UserError(f"--backbone={path}: {cause}") from error


@dataclasses.dataclass(frozen=True)
class Network:
    """Stands where a preset's `build` does, and brings its own weights and normalisation.

    Attributes:
        content: a hash of its layers and weights. The file's own would change each time that it is saved.
    """

    path: Path
    content: str

    def trunk(self, size: int) -> keras.Model:
        """A trunk that a run stored is taken as it is, since that run's features are its output."""
        with _reading(self.path):
            loaded, images = _load(self.path), keras.Input((size, size, 3))
            stored = loaded.name == _TRUNK and loaded.outputs[0].ndim == 2
            # Whether it trains is for `--finetune` to say.
            model = working_copy(loaded if stored else _flat(loaded), "float32", images, trainable=True)
            if stored:
                return keras.Model(model.inputs[0], model.outputs[0], name=_TRUNK)
            plain = keras.Model(model.inputs[0], _pooled(_before_classifier(model)))
            _refuse_probabilities(plain)
            return keras.Model(model.inputs[0], join(plain.outputs[0], _inner_layers(plain)), name=_TRUNK)

    def __call__(self, x: KerasTensor) -> KerasTensor:
        return self.trunk(x.shape[1])(x)


def preset(path: Path) -> Preset:
    if not path.is_file():
        raise UserError(f"--backbone: {path} does not exist.")
    with _reading(path):
        model = _load(path)
    content = hashlib.sha256(description.of_model(model).encode())
    for weight in model.weights:
        content.update(weight.numpy().tobytes())
    side = model.inputs[0].shape[1]
    transformer = {"embeddings", "0-query"} <= {layer.name for layer in model.layers}  # One of our own trunks.
    return Preset(
        Network(path, content.hexdigest()),
        image_size=side or _FREE_SIZE,
        sizes=range(side, side + 1) if side else range(8, 1025),
        finetune_rate=TRANSFORMER_RATE if transformer else Preset.finetune_rate,
        transformer=transformer,
    )
