import keras
import numpy as np
import pytest
from keras import layers

import da_keras
from da_keras import UserError
from da_keras.backbones.backbone import Backbone
from da_keras.backbones.copying import all_layers
from tests import helpers
from tests.backbones.make_references import CHECKPOINTS, picture
from tests.backbones.test_layers import statistics


def saved(folder, *steps, shape=(16, 16, 3), name="own"):
    keras.Sequential([keras.Input(shape), *steps]).save(folder / f"{name}.keras")
    return str(folder / f"{name}.keras")


def base():
    """Frozen, with statistics of its own, as a pretrained network inside a user's classifier is."""
    keras.utils.set_random_seed(0)
    normalise, image = layers.Normalization(), keras.Input((None, None, 3))
    normalise.adapt(picture(16))
    model = keras.Model(image, layers.BatchNormalization()(layers.Conv2D(8, 3)(normalise(image))))
    model.trainable = False
    return model


def test_a_map_is_pooled_at_any_size(tmp_path):
    model = base()
    model.save(tmp_path / "own.keras")
    assert Backbone(str(tmp_path / "own.keras")).size == 224
    found, maps = Backbone(str(tmp_path / "own.keras"), image_size=20).new_trunk()(picture(20)), model(picture(20))
    np.testing.assert_allclose(found[0], np.concatenate([np.mean(maps, axis=(0, 1, 2)), *statistics(maps)]), atol=1e-3)


ENDS = {
    "softmax": lambda: [layers.Dense(3, "softmax")],
    "logits": lambda: [layers.Dropout(0.5), layers.Dense(3)],
    "nested": lambda: [keras.Sequential([keras.Sequential([layers.Dense(3, name="twice")]), layers.Softmax()])],
    "convolution": lambda: [layers.Reshape((1, 1, 8)), layers.Conv2D(3, 1), layers.Flatten(), layers.Softmax()],
}


@pytest.mark.parametrize("end", ENDS)
def test_a_classifier_is_cut_off_and_the_layers_of_a_model_within_are_read(end, tmp_path):
    model = base()
    backbone = Backbone(saved(tmp_path, model, layers.GlobalMaxPooling2D(name="twice"), *ENDS[end]()))
    trunk, maps = backbone.frozen_trunk, model(picture(16))
    assert backbone.widths == (8, 8, 8)
    expected = np.concatenate([np.max(maps, axis=(0, 1, 2)), *statistics(maps)])
    np.testing.assert_allclose(trunk(picture(16))[0], expected, atol=1e-3)
    trained = {type(layer) for layer in all_layers(trunk) if layer.trainable_weights}
    assert trained == {layers.Conv2D}


def test_a_saved_trunk_keeps_its_features_and_its_id(tmp_path):
    trunk = Backbone(f"hf:{CHECKPOINTS / 'siglip'}").new_trunk()

    def reopened(name):
        trunk.save(tmp_path / name)
        return Backbone(str(tmp_path / name))

    first, again = reopened("a.keras"), reopened("b.keras")
    np.testing.assert_allclose(first.new_trunk()(picture(24)), trunk(picture(24)), atol=1e-6)
    trunk.weights[0].assign(trunk.weights[0] + 1)
    assert first.preset.transformer and first.weights_id == again.weights_id != reopened("c.keras").weights_id


@pytest.mark.parametrize("with_layers", [False, True])
def test_a_runs_model_gives_its_trunk_as_it_is(with_layers, tmp_path):
    backbone, images = Backbone("small_cnn", image_size=16, layers=with_layers), keras.Input((16, 16, 3))
    network = keras.Model(images, layers.Dense(2, "softmax")(backbone.frozen_trunk(images)), name="network")
    reopened = Backbone(saved(tmp_path, layers.Resizing(16, 16), network, shape=(None, None, 3)))
    assert (reopened.size, reopened.widths) == (16, backbone.widths)
    np.testing.assert_allclose(reopened.frozen_trunk(picture(16)), backbone.frozen_trunk(picture(16)), atol=1e-6)


def test_a_transformer_of_ones_own_is_read_between_its_blocks(tmp_path):
    backbone = Backbone(f"hf:{CHECKPOINTS / 'vit'}", layers=False)
    keras.Model(backbone.frozen_trunk.input, backbone.frozen_trunk.output).save(tmp_path / "own.keras")
    assert Backbone(str(tmp_path / "own.keras")).widths == backbone.widths * 9


def test_a_file_in_mixed_precision_trains_and_exports(domains, tmp_path):
    steps = layers.Rescaling(1 / 255), layers.Conv2D(8, 3, activation="relu", dtype="mixed_float16")
    settings = {**helpers.TINY, "backbone": saved(tmp_path, *steps), "method": "source_only", "export": "onnx"}
    da_keras.adapt(*domains, tmp_path / "run", **settings)
    (tmp_path / "own.keras").unlink()
    assert (tmp_path / "run/export/model.onnx").exists()
    assert {layer.compute_dtype for layer in all_layers(da_keras.load_classifier(tmp_path / "run").network)} == {
        "float32"
    }


class Custom(layers.Layer):
    def call(self, x):
        return x


def test_what_cannot_be_a_backbone_is_explained_and_never_run(tmp_path):
    marker = tmp_path / "ran"
    code = layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], arguments={"path": str(marker)})
    (tmp_path / "text.keras").write_text("text")
    cases = {
        saved(tmp_path, code, name="code"): "needs code",
        saved(tmp_path, Custom(), name="custom"): "Custom needs code",
        saved(tmp_path, layers.Flatten(), shape=(16, 16, 1), name="grey"): "square RGB image",
        saved(tmp_path, layers.Flatten(), layers.Softmax(), name="squashed"): "gives probabilities",
        str(tmp_path / "text.keras"): "not a usable Keras model",
        str(tmp_path / "missing.keras"): "does not exist",
    }
    marker.unlink()
    for name, message in cases.items():
        with pytest.raises(UserError, match=message):
            Backbone(name).new_trunk()
    assert not marker.exists()
    with pytest.raises(UserError, match="must be 16"):
        Backbone(saved(tmp_path, layers.Flatten()), image_size=32)
