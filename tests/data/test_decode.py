import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from da_keras.data.decode import UnreadableImage, decode, has_image_header
from tests import pictures


@pytest.mark.parametrize("name", pictures.VARIANTS)
def test_gives_the_picture_that_a_person_sees(name, tmp_path):
    data, seen, allowed = pictures.VARIANTS[name]
    (path := tmp_path / "misnamed.JpG").write_bytes(data)
    found = decode(path)
    assert (found.shape, found.dtype) == (seen.shape, np.uint8)
    assert np.abs(found - seen.astype(float)).mean() <= allowed


@pytest.mark.parametrize(
    "name",
    [
        "jpeg",
        "png",
        "webp alpha",
        "heic",
        "tiff cmyk",
        "avif",
        "jp2",
        "12-bit jpeg",
        "png 16-bit colour",
        "jpeg progressive",
    ],
)
@pytest.mark.parametrize("padding", [0, 5000])
def test_a_cut_file_is_unreadable(name, padding):
    data = pictures.VARIANTS[name][0]
    with pytest.raises(UnreadableImage):
        decode(data[: len(data) * 3 // 4] + bytes(padding * name.startswith("jpeg")))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (pictures.tiff(np.zeros((7, 20, 30), "u2"), imagej=True, metadata={"axes": "ZYX"}), "7 x 20 x 30"),
        (pictures.tiff(*np.zeros((2, 20, 30), "u1")), "2 x 20 x 30"),
        (pictures.tiff(np.zeros((20, 30, 5), "u2")), "20 x 30 x 5"),
        (pictures.tiff(np.zeros((20, 30, 5), "u2"), photometric="minisblack", planarconfig="contig"), "20 x 30 x 5"),
        (pictures.tiff(pictures.RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "camera raw"),
        (pictures.tiff(np.full((4, 5), np.nan)), "none of its values"),
        (pictures.save(pictures.RGB, "QOI"), "QOI files are not read"),
        (bytes(128) + b"DICM", "DICOM files are not read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_is_not_read_is_known_and_named(data, reason, tmp_path):
    (path := tmp_path / "no ending").write_bytes(data)
    assert has_image_header(path)
    with pytest.raises(UnreadableImage, match=reason):
        decode(path)


def test_a_jpeg_without_its_end_is_read_only_if_it_is_whole():
    rng = np.random.default_rng(0)
    photos = [pictures.save(rng.integers(0, 256, (48, 64, 3), np.uint8), "JPEG") for _ in range(100)]
    assert any(data[-4:-2] == b"\xff\0" for data in photos)
    for data in photos:
        np.testing.assert_array_equal(decode(data[:-2] + bytes(9)), decode(data))
        with pytest.raises(UnreadableImage):
            decode(data[:-500] + bytes(500))


def test_text_is_no_image(tmp_path):
    for text in ("BMW,car", "P1 0\nP2 1", "P1,mug", ""):
        (tmp_path / "list").write_text(text)
        assert not has_image_header(tmp_path / "list")


def test_a_damaged_file_raises_nothing_else():
    rng = np.random.default_rng(0)
    for data, _, _ in pictures.VARIANTS.values():
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(30, min(len(data), 400), 2)] ^= 1
        with contextlib.suppress(UnreadableImage):
            assert decode(damaged.tobytes()).shape[2] == 3


def test_importing_and_decoding_leave_the_host_alone():
    code = """
import warnings, numpy
from PIL import Image
state = lambda: (Image.MAX_IMAGE_PIXELS, list(warnings.filters), dict(Image.OPEN))
before = state()
from da_keras.data.decode import decode
assert state() == before
from tests import pictures
Image.MAX_IMAGE_PIXELS = 10
for name in ("jpeg", "png", "heic", "tiff float"):
    decode(pictures.VARIANTS[name][0])
assert "HEIF" not in Image.OPEN
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_refuses_over_250_megapixels_from_the_header_alone():
    with pytest.raises(UnreadableImage, match="250 megapixels"):
        decode(pictures.raw_png(16_000, 16_000, 8, 2, [b""]))


def test_a_100_megapixel_photo_is_decoded_small_and_looks_the_same():
    photo = Image.fromarray(pictures.GREY).resize((10_000, 10_000), Image.Resampling.NEAREST)
    found = decode(pictures.save(photo, "JPEG"), side=256)
    assert found.shape == (1250, 1250, 3)
    small = (np.asarray(i.convert("L").resize((256, 256)), int) for i in (Image.fromarray(found), photo))
    assert np.abs(np.subtract(*small)).mean() < 1
