import dataclasses
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from da_keras import UserError
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.presets import PRESETS
from da_keras.backbones.weights import WebFile
from da_keras.features import onnx_graph
from da_keras.training.heads import new_head
from tests import helpers
from tests.backbones.make_references import REFERENCES, picture


def assert_close(found, expected):
    assert np.abs(np.asarray(found) - expected).max() < 1e-3 * np.abs(expected).max()


def outputs(backbone):
    """The pretrained part's last layer."""
    features = backbone.frozen_trunk(picture())[:, : backbone.widths[0]]
    assert len(backbone.widths) == 1 + 2 * len(backbone.preset.layers) > 1
    return new_head(backbone, 4096, 2)(features)["fc7"] if backbone.preset.own_fc7 else features


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "mobilenet_v4", "vgg16", "dinov2_small", "dinov2_base"])
def test_matches_timm_or_transformers(name):
    assert_close(outputs(Backbone(name)), np.load(REFERENCES)[name])


def test_fine_tuning_starts_from_the_frozen_features():
    trunk = Backbone("resnet18", layers=False).new_trunk()
    assert_close(trunk(picture(), training=True), np.load(REFERENCES)["resnet18"])


def test_alexnet_matches_onnxruntime_on_bvlcs_graph(tmp_path):
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        values = (rng.random(shape, "float32") - 0.5) * np.float32(5 / np.sqrt(np.prod(shape[1:])))
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    fc7 = [node for node in graph.node if node.op_type == "Relu"][-1].output[0]
    graph.output.append(onnx.helper.make_tensor_value_info(fc7, onnx.TensorProto.FLOAT, None))
    model.ir_version = 4
    onnx.save(model, tmp_path / "alexnet.onnx")
    bgr = (picture()[..., ::-1] - np.float32([104, 117, 123])).transpose(0, 3, 1, 2)
    (expected,) = onnx_graph.open_session(tmp_path / "alexnet.onnx").run([fc7], {"data_0": bgr})
    assert_close(outputs(Backbone("alexnet", weights=str(tmp_path / "alexnet.onnx"))), expected)


def test_a_failed_download_names_the_weights_flag(monkeypatch):
    with helpers.serve(lambda handler: helpers.reply(handler, b"", 404)) as url:
        preset = dataclasses.replace(PRESETS["resnet18"], download=WebFile(f"{url}/w", "0" * 64))
        monkeypatch.setitem(PRESETS, "resnet18", preset)
        with pytest.raises(UserError, match="--weights=<file>"):
            Backbone("resnet18").new_trunk()


def test_a_wrong_checkpoint_is_refused_and_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    state = safetensors.numpy.load_file(PRESETS["resnet18"].download.fetch(tmp_path))
    (tmp_path / "pickled").write_bytes(pickle.dumps(Payload()))
    safetensors.numpy.save_file({**state, "layer1.2.conv1.weight": state["conv1.weight"]}, tmp_path / "deeper")
    safetensors.numpy.save_file({"conv1.weight": state["conv1.weight"]}, tmp_path / "part")
    for name in ("pickled", "deeper", "part"):
        with pytest.raises(UserError, match="is not a checkpoint of resnet18"):
            Backbone("resnet18", weights=str(tmp_path / name)).new_trunk()
    assert not (tmp_path / "ran").exists()
