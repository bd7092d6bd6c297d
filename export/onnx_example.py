"""Labels images with the ONNX export. It needs onnxruntime, NumPy and Pillow alone."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def load(path: Path) -> np.ndarray:
    """Upright RGB on white, as in training. The model does the resizing."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    arguments = parser.parse_args()
    session = onnxruntime.InferenceSession(arguments.model)
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    for file in arguments.images:
        (probabilities,) = session.run(["probabilities"], {"images": load(file)[None]})[0]
        print(file, names[probabilities.argmax()], probabilities.max(), sep="\t")
