"""Prints each image's label, confidence, known score and any review flag, by the LiteRT export.

It needs ai-edge-litert and Pillow.
"""

import argparse
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from picture import load
from PIL import Image


def squash(image: np.ndarray, side: int) -> np.ndarray:
    """The whole frame as float32 `[side, side, 3]` from 0 to 255: bilinear, antialiased, and not rounded."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
    return np.dstack([np.asarray(plane.resize((side, side), Image.Resampling.BILINEAR)) for plane in planes])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    arguments = parser.parse_args()
    with zipfile.ZipFile(arguments.model) as archive:
        metadata = json.loads(archive.read("da_keras.json"))
    run = Interpreter(str(arguments.model)).get_signature_runner()
    for file in arguments.images:
        try:
            outputs = run(images=squash(load(file, metadata), metadata["side"])[None])
        except (OSError, ValueError) as error:
            sys.exit(f"{file}: {error}")
        (probabilities,), (known,) = outputs["probabilities"], outputs["known"]
        label, review = metadata["class_names"][probabilities.argmax()], map(int, outputs.get("review", ()))
        print(file, label, probabilities.max(), known, *review, sep="\t")
