import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from da_keras.data import registration, scenes
from da_keras.data.entry import Entry

WIDTHS = (48, 16)


def landscape(rng):
    """Blotches of three sizes."""
    noise = [ndimage.gaussian_filter(rng.normal(size=(96, 96, 3)), (size, size, 0)) * size for size in (1.5, 4, 12)]
    return 128 + 70 * sum(noise)


def shot(view, rng, shake=0.02):
    """Through a camera that shakes, with noise, another exposure and JPEG."""
    box = np.array([0, 0, 96, 96]) + [96, 96, -96, -96] * rng.uniform(0, shake, 4)
    moved = Image.fromarray(view.clip(0, 255).astype(np.uint8)).resize((96, 96), box=tuple(box))
    pixels = np.asarray(moved) * rng.uniform(1 - shake, 1 + shake) + rng.normal(0, 2, view.shape)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return Entry.of_pixels("shot", Image.open(file))


def read(images):
    """A trunk with two layers of very different scales."""
    small = [Image.fromarray(image.pixels()).resize((4, 4), Image.Resampling.BOX) for image in images]
    return np.array([np.append(each, np.array(each.convert("L")) / 1e3) for each in small], np.float32)


def group(images):
    return scenes.group(read(images), WIDTHS, images, read).tolist()


def bursts(sizes, seed=0, shake=0.02):
    rng = np.random.default_rng(seed)
    views, truth = [landscape(rng) for _ in sizes], np.repeat(np.arange(len(sizes)), sizes)
    return [shot(views[scene], rng, shake) for scene in truth], truth.tolist()


@pytest.mark.parametrize("sizes", [[8] * 8, [1] * 20, [1, 12, 1, 2, 1, 1], [1], [1, 1], [2], [2, 1], [30]], ids=str)
def test_bursts_are_found_whether_all_some_or_no_images_have_copies(sizes):
    images, truth = bursts(sizes)
    assert group(images) == truth


def test_a_frozen_or_covered_camera_shows_one_scene():
    rng = np.random.default_rng(0)
    assert group(bursts([1])[0] * 5) == [0] * 5
    assert group([shot(np.full((96, 96, 3), 30), rng, shake=0) for _ in range(9)]) == [0] * 9


def test_parts_that_differ_only_in_their_grain_are_not_one_scene():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:96, :96]
    kinds = [np.dstack([170 - 100 * (lines % 32 < 3)] * 3) for lines in (y, x)]
    views = [kinds[i % 2] + landscape(rng) / 8 - 16 for i in range(20)]
    assert group([shot(view, rng, shake=0) for view in views]) == list(range(20))


def test_pictures_that_share_their_detail_are_not_one_scene_if_the_trunk_sees_them_differ():
    rng = np.random.default_rng(0)
    view = landscape(rng)
    images = [shot(view + tint, rng, shake=0) for tint in 40 * np.vstack([np.eye(3), -np.eye(3)])]
    assert registration.agreement(*(registration.thumbnail(image.pixels()) for image in images[:2])) > 0.75
    assert group(images) == list(range(6))


def test_scenes_stay_whole_when_there_are_too_many_images_for_all_pairs(monkeypatch):
    images, truth = bursts([3] * 20 + [20])
    monkeypatch.setattr(scenes, "_BLOCK", 32)
    monkeypatch.setattr(scenes, "_SKETCH", 48)
    assert group(images) == truth


def test_copies_of_images_that_are_known_only_by_their_features():
    images, _ = bursts([2, 3, 2, 1, 1, 1])
    known, new = [images[i] for i in (0, 2, 8, 9)], [images[i] for i in (1, 3, 4, 5, 6, 7)]
    copied, found = scenes.copies_of(read(known), read(new), WIDTHS, new, read)
    assert copied.tolist() == [True] * 3 + [False] * 3 and found.tolist() == [0, 1, 1, 2, 2, 3]
