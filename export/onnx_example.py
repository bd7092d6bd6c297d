"""Prints each image's label, confidence, known score and any review flag, by the ONNX export.

It needs onnxruntime, NumPy and Pillow.
"""

import argparse
import json
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from picture import load

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    arguments = parser.parse_args()
    session = onnxruntime.InferenceSession(arguments.model)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["da_keras.json"])
    for file in arguments.images:
        try:
            image = load(file, metadata)
        except (OSError, ValueError) as error:
            sys.exit(f"{file}: {error}")
        (probabilities,), *scores = session.run(None, {"images": image[None]})
        label = metadata["class_names"][probabilities.argmax()]
        known, *review = [score[0] for score in scores] or [1.0]
        print(file, label, probabilities.max(), known, *map(int, review), sep="\t")
