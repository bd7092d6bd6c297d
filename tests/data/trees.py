"""Folders of tiny images, and what is read from them."""

from PIL import Image

from da_keras.data import reading
from da_keras.data.places import Places


def make(root, *names):
    """Each image differs from the others."""
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (i, 0, 0)).save(root / name, "PNG")
    return root


def labels(found):
    return {entry.name: entry.label for entry in found.entries}


def source(root, **settings):
    return reading.read_source(str(root), Places(), **settings)
