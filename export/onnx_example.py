"""Prints each image's label, confidence and known score, by the ONNX export. It needs onnxruntime, NumPy and Pillow."""

import argparse
import json
import sys
from pathlib import Path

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
        (probabilities,), *known = session.run(None, {"images": image[None]})
        label = metadata["class_names"][probabilities.argmax()]
        print(file, label, probabilities.max(), known[0][0] if known else 1.0, sep="\t")
