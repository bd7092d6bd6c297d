import numpy as np
import pytest
from PIL import Image

from da_keras.data import rows
from da_keras.data.decode import UnreadableImage, decode
from tests import pictures


@pytest.mark.parametrize("name", pictures.VARIANTS)
def test_gives_the_picture_that_a_person_sees(name, tmp_path):
    data, seen, allowed = pictures.VARIANTS[name]
    (path := tmp_path / "misnamed.JpG").write_bytes(data)
    found = decode(path)
    assert (found.shape, found.dtype) == (seen.shape, np.uint8)
    assert np.abs(found - seen.astype(float)).mean() <= allowed


@pytest.mark.parametrize("name", ["jpeg", "png", "webp alpha", "heic", "tiff cmyk"])
def test_a_cut_file_is_unreadable(name):
    data = pictures.VARIANTS[name][0]
    with pytest.raises(UnreadableImage):
        decode(data[: len(data) * 3 // 4])


def test_refuses_over_250_megapixels_from_the_header_alone():
    with pytest.raises(UnreadableImage, match="250 megapixels"):
        decode(pictures.raw_png(16_000, 16_000, 8, 2, [b""]))


def test_a_100_megapixel_photo_is_decoded_small_and_looks_the_same():
    photo = Image.fromarray(pictures.GREY).resize((10_000, 10_000), Image.Resampling.NEAREST)
    found = decode(pictures.save(photo, "JPEG"), side=256)
    assert found.shape == (1250, 1250, 3)
    assert (
        np.abs(rows.resize(found, 256)[..., 0] - np.asarray(photo.resize((256, 256), Image.Resampling.BILINEAR))).mean()
        < 1
    )
