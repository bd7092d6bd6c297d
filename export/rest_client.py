"""Prints each JPEG's or PNG's label, confidence, known score and any review flag, by TF Serving's REST API.

It needs no package.
"""

import argparse
import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path


def classify(url: str, path: Path) -> tuple[str | float, ...]:
    body = {"instances": [{"image_bytes": {"b64": base64.b64encode(path.read_bytes()).decode()}}]}
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        (prediction,) = json.load(response)["predictions"]
    review = [int(prediction["review"])] if "review" in prediction else []
    return prediction["label"], prediction["confidence"], prediction.get("known", 1.0), *review


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8501/v1/models/classifier:predict")
    arguments = parser.parse_args()
    for image in arguments.images:
        try:
            print(image, *classify(arguments.url, image), sep="\t")
        except urllib.error.HTTPError as error:
            sys.exit(f"{image}: {error.read().decode()}")
        except OSError as error:
            sys.exit(f"{image}: {error}")
