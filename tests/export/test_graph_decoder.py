import numpy as np
import pytest
import tensorflow as tf

from da_keras.data import rows
from da_keras.data.decode import decode
from da_keras.export.graph_decoder import decode_and_resize
from tests import pictures

graph = tf.function(lambda data: decode_and_resize(data, 32), input_signature=[tf.TensorSpec((), tf.string)])


@pytest.mark.parametrize("name", pictures.VARIANTS)
def test_gives_the_training_decoders_picture_or_refuses(name):
    data = pictures.VARIANTS[name][0]
    if name.startswith(("jpeg", "png")):
        np.testing.assert_allclose(graph(data), rows.resize(decode(data), 32), atol=1 if "cmyk" in name else 0.01)
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be a JPEG or PNG"):
            graph(data)


@pytest.mark.parametrize("size", [(1023, 1500), (1025, 1500), (3001, 2050), (4099, 4100)])
def test_a_phone_photo_is_reduced_as_in_training(size):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    data = pictures.save(noise, "JPEG", exif=pictures.exif(6))
    np.testing.assert_allclose(graph(data), rows.resize(decode(data, 32), 32), atol=0.01)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        pictures.VARIANTS["jpeg"][0][:-300],
        pictures.VARIANTS["png"][0][:-60],
        pictures.raw_png(16_000, 16_000, 8, 2, [b""]),
    ],
    ids=["empty", "cut jpeg", "cut png", "huge"],
)
def test_refuses_what_training_refuses(data):
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph(data)
