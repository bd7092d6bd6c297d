"""A user's own network, from a `.keras` file that is opened without running any code from it."""

import contextlib
import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, layers

from da_keras.backbones import description
from da_keras.backbones.copying import working_copy
from da_keras.backbones.presets import TRANSFORMER_RATE, Preset
from da_keras.backbones.seeding import seeded
from da_keras.errors import UserError, brief

# Safe mode refuses most uses of these too, but its messages advise turning it off.
_HOLD_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
_SQUASHES = (keras.activations.softmax, keras.activations.sigmoid)
_FREE_SIZE = 224


def _refuse_code(entry: dict[str, object]) -> None:
    kind, module = entry.get("class_name"), entry.get("module", "keras")
    if isinstance(kind, str) and (kind in _HOLD_CODE or str(module).partition(".")[0] not in ("keras", "builtins")):
        raise UserError(f"its {kind} needs code, which is never run from a model file. Use Keras's own layers.")


@seeded(0)
def _load(path: Path) -> keras.Model:
    """The file's model in float32, with one RGB input and one output."""
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
    config.pop("compile_config", None)
    json.loads(json.dumps(config), object_hook=_refuse_code)
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    shapes = [tuple(x.shape[1:]) for x in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 3 or shapes[0][2] != 3 or shapes[0][0] != shapes[0][1]:
        raise UserError(f"it must take one square RGB image [S, S, 3], and takes {', '.join(map(str, shapes))}.")
    if len(model.outputs) != 1:
        raise UserError(f"it must give one tensor of features, and gives {len(model.outputs)}.")
    return model


def _before_classifier(model: keras.Model) -> KerasTensor:
    """Its output, or if that is a classifier's probabilities, what the last Dense layer is given."""
    last = model.layers[-1]
    squashed = isinstance(last, layers.Softmax) or getattr(last, "activation", None) in _SQUASHES
    dense = last if isinstance(last, layers.Dense) else model.layers[-2:][0]
    return dense.input if squashed and isinstance(dense, layers.Dense) else model.outputs[0]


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
        """Its layers become the trunk's own, so that training can tell their depths."""
        with _reading(self.path):
            # Whether it trains is for `--finetune` to say.
            model = working_copy(_load(self.path), "float32", keras.Input((size, size, 3)), trainable=True)
            trunk = keras.Model(model.inputs[0], _pooled(_before_classifier(model)), name="trunk")
            _refuse_probabilities(trunk)
        return trunk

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
