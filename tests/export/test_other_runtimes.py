"""The exports in runtimes that are not ours, against the Keras model."""

import contextlib
import io
import types
import zipfile

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from benchmarks.exports import other_runtimes
from da_keras import load_classifier
from da_keras.classifier import runtimes
from da_keras.export import onnx_model, tflite_model
from tests import helpers
from tests.export.models import on_backbone

SIZES = [(61, 97), (300, 211), (20, 13), (32, 32), (700, 900), (1, 45)]
# Of those that onnx-tensorrt's docs/operators.md lists as supported in TensorRT 8.5, the ones that a network may want.
TENSORRT = set(
    "Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Constant Conv Div Einsum Equal Erf Exp Expand "  # noqa: SIM905
    "Flatten Gather Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual Identity Less Log LogSoftmax MatMul "
    "Max MaxPool Min Mul Neg Not Or Pad Pow Range Reciprocal ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare Relu Reshape Shape Sigmoid Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Tile "
    "TopK Transpose Unsqueeze Where".split()
)


def picture(rng, height, width):
    """Broad shapes under fine noise, which only antialiasing averages away."""
    shapes = np.asarray(Image.fromarray(rng.integers(0, 128, (5, 7, 3), np.uint8)).resize((width, height)))
    return shapes + rng.integers(0, 128, shapes.shape, np.uint8)


IMAGES = [picture(np.random.default_rng(i), *size) for i, size in enumerate(SIZES)]


@pytest.fixture(scope="module", params=["siglip", "dinov2", "a run's"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param == "a run's":  # A convolutional network, with the real head and rule.
        classifier = load_classifier(request.getfixturevalue("finished_run"))
    else:
        checkpoint = helpers.ROOT / "tests/backbones/checkpoints" / request.param
        keras.utils.clear_session()  # It is saved by one process and exported by another, which name layers alike.
        on_backbone(f"hf:{checkpoint}", IMAGES, whole_frame=request.param == "siglip").save(folder / "model.keras")
        keras.utils.clear_session()
        classifier = load_classifier(folder)
    onnx_model.write(classifier, folder / "model.onnx")
    onnx_model.write(classifier, folder / "model.fixed.onnx", fixed=True)
    tflite_model.write(classifier, folder / "model.tflite")
    resized = [tf.image.resize(image[None], (classifier.side,) * 2, antialias=True).numpy() for image in IMAGES]
    return types.SimpleNamespace(classifier=classifier, folder=folder, resized=resized)


def check(runtime, model, file, batches, images):
    if reason := other_runtimes.lacking(runtime):
        pytest.skip(reason)
    found = other_runtimes.outputs(runtime, model.folder / file, batches, model.classifier.class_names)
    expected = model.classifier.predict(images)
    assert len(found) == 2 + bool(model.classifier.review)
    for values, wanted in zip(found, (expected.probabilities, expected.known, expected.review), strict=False):
        np.testing.assert_allclose(values, wanted.ravel(), atol=2e-4)


def test_our_own_runtimes_and_keras_alone(model):
    expected = model.classifier.predict(IMAGES).probabilities
    for path in model.folder.glob("model.*"):
        np.testing.assert_allclose(runtimes.open_model(path).predict(IMAGES).probabilities, expected, atol=2e-4)
    np.testing.assert_allclose(model.classifier.model(IMAGES[0][None])[0], expected[0], atol=2e-4)


@pytest.mark.parametrize("runtime", ["openvino", "opencv", "web"])
def test_onnx_of_any_size(model, runtime):
    pair = np.stack([IMAGES[0], IMAGES[0][::-1]])
    check(runtime, model, "model.onnx", [*(image[None] for image in IMAGES), pair], [*IMAGES, *pair])


def test_onnx_of_a_fixed_size_in_opencv(model):
    check("opencv", model, "model.fixed.onnx", [image.transpose(0, 3, 1, 2).copy() for image in model.resized], IMAGES)


def test_onnx_keeps_to_tensorrts_operators(model):
    for path in model.folder.glob("*.onnx"):
        onnx.checker.check_model(proto := onnx.load(path), full_check=True)
        assert {node.op_type for node in proto.graph.node} <= TENSORRT
        # It takes bytes only as an input that is cast at once.
        if proto.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8:
            assert [node.op_type for node in proto.graph.node if "images" in node.input] == ["Cast"]


def test_litert_in_mediapipes_image_classifier(model):
    batches = [np.rint(image).astype(np.uint8) for image in model.resized]
    check("mediapipe", model, "model.tflite", batches, [image for (image,) in batches])


def test_litert_suits_the_gpu_delegate_and_its_labels_keep_their_lines(model):
    path = model.folder / "model.tflite"
    tensors = Interpreter(str(path)).get_tensor_details()
    assert all(len(each["shape"]) <= 4 and -1 not in each["shape_signature"] for each in tensors)
    with contextlib.redirect_stdout(analysis := io.StringIO()):
        tf.lite.experimental.Analyzer.analyze(str(path), gpu_compatibility=True)
    assert "looks compatible with GPU delegate" in analysis.getvalue()
    with zipfile.ZipFile(path) as archive:
        labels = archive.read("labels.txt").decode().splitlines()
    assert labels == [name.replace("\n", " ") for name in model.classifier.class_names]
