import struct

import numpy as np
import pytest
import tensorflow as tf

from da_keras.data import rows
from da_keras.data.decode import UnreadableImage, decode
from da_keras.export.graph_decoder import decode_and_resize
from tests import pictures

RANGES = {"uint16": (0, 4080)}
SIGNATURE = [tf.TensorSpec((), tf.string)]
graph = tf.function(lambda data: decode_and_resize(data, 32, RANGES), input_signature=SIGNATURE, autograph=False)
TABLE = b"curv" + struct.pack(">II50H", 0, 50, *(int(65535 * (i / 49) ** 1.5) for i in range(50)))
ROUNDED = ("cmyk", "linear", "gamut")


@pytest.mark.parametrize("name", pictures.VARIANTS)
def test_gives_the_training_decoders_picture_or_refuses(name):
    data = pictures.VARIANTS[name][0]
    try:
        expected = rows.resize(decode(data, ranges=RANGES), 32) if name.startswith(("jpeg", "png")) else None
    except UnreadableImage:  # Full 16 bits do not fit the range.
        expected = None
    if expected is None:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"must be a JPEG or PNG|Send 8 bits|far outside"):
            graph(data)
    else:
        np.testing.assert_allclose(graph(data), expected, atol=2 if any(word in name for word in ROUNDED) else 0.01)


def test_without_a_range_only_a_png_that_shows_its_depth_is_read():
    plain = tf.function(lambda data: decode_and_resize(data, 32, {}), input_signature=SIGNATURE, autograph=False)
    for name in ("grey", "colour", "alpha", "grey alpha", "key"):
        data = pictures.VARIANTS[f"png 16-bit {name}"][0]
        np.testing.assert_allclose(plain(data), rows.resize(decode(data), 32), atol=0.01)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no range"):
        plain(pictures.VARIANTS["png 12 bits in 16"][0])


@pytest.mark.parametrize("curve", [b"curv" + bytes(8), b"curv" + bytes(7) + b"\1\1\xcd", TABLE])
def test_the_other_forms_of_a_profiles_curve(curve):
    profile = bytearray(pictures.WIDE)
    for tag in (b"rTRC", b"gTRC", b"bTRC"):
        struct.pack_into(">II", profile, profile.index(tag) + 4, len(profile), len(curve))
    struct.pack_into(">I", profile, 0, len(profile) + len(curve))
    data = pictures.save(pictures.RGB, "PNG", icc_profile=bytes(profile) + curve)
    assert np.abs(decode(data) - pictures.RGB.astype(int)).mean() > 5
    np.testing.assert_allclose(graph(data), rows.resize(decode(data), 32), atol=2)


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
        pictures.VARIANTS["jpeg"][0][:-300] + bytes(999),
        pictures.VARIANTS["png"][0][:-60],
        pictures.raw_png(16_000, 16_000, 8, 2, [b""]),
    ],
    ids=["empty", "cut jpeg", "cut and padded", "cut png", "huge"],
)
def test_refuses_what_training_refuses(data):
    with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
        graph(data)
    assert len(str(refusal.value)) < 20_000
