"""Whether heat maps find a planted mark that decides the class, and the patches on which a real answer rests.

python -m benchmarks.heatmaps data/aerial/uc_merced data/aerial/rsscn7 [backbone]
"""

import sys
import time

import numpy as np
from PIL import Image

import da_keras
from da_keras.commands import cli
from da_keras.commands.config import Config

SIDE, PATCH, MARK = 224, 16, 24
GRID = SIDE // PATCH
TAUGHT, TRIED, HIDDEN = 10, 10, GRID**2 // 5


def marked(pixels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The picture with a small square of one colour somewhere on it, and where that is."""
    (y, x), mask = rng.integers(0, SIDE - MARK, 2), np.zeros((SIDE, SIDE), bool)
    mask[y : y + MARK, x : x + MARK] = True
    return np.where(mask[..., None], np.array((255, 0, 255), np.uint8), pixels), mask


def by_patch(values: np.ndarray) -> np.ndarray:
    return values.reshape(GRID, PATCH, GRID, PATCH).sum(axis=(1, 3)).ravel()


def hidden(pixels: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """With these patches in the picture's mean colour."""
    mask = np.isin(np.arange(GRID**2), patches).reshape(GRID, GRID).repeat(PATCH, 0).repeat(PATCH, 1)
    return np.where(mask[..., None], pixels.mean(axis=(0, 1)).astype(np.uint8), pixels)


def main(source: str, target: str, backbone: str = Config.backbone) -> None:
    cli.start_tensorflow()
    from da_keras.classifier import heatmaps
    from da_keras.data import reading

    rng, entries = np.random.default_rng(0), reading.read_source(target, Config().places)[0].unlabelled
    pictures = [
        np.asarray(Image.fromarray(each.pixels()).resize((SIDE, SIDE))) for each in entries[: 4 * TAUGHT + TRIED]
    ]
    taught = [marked(pixels, rng)[0] if i % 2 else pixels for i, pixels in enumerate(pictures[TRIED:])]
    estimator = da_keras.AdaptiveClassifier(backbone=backbone, unknown="never")
    estimator.fit(taught[: 2 * TAUGHT], [0, 1] * TAUGHT, target=taught[2 * TAUGHT :])
    explain, tried = heatmaps.explainer(estimator.classifier_), [marked(pixels, rng) for pixels in pictures[:TRIED]]
    hits = sum(by_patch(mask)[by_patch(explain(pixels, 1)).argmax()] > 0 for pixels, mask in tried)
    print(f"The hottest patch touches the mark in {hits} of {TRIED} pictures.", flush=True)

    classifier, pictures = estimator.fit(source, target=target).classifier_, pictures[:TRIED]
    explain = heatmaps.explainer(classifier)
    explain(pictures[0], None), classifier.predict(pictures[0])  # Both are traced before they are timed.
    start, plain = time.process_time(), classifier.predict(pictures).probabilities
    middle, heats = time.process_time(), [by_patch(explain(pixels, None)) for pixels in pictures]
    print(f"A heat map takes {(time.process_time() - middle) / (middle - start):.1f} times the CPU time of an answer.")
    print(f"The answer's mean probability is {plain.max(axis=1).mean():.2f}. With a fifth of the patches hidden:")
    for name, scores in (("the hottest", heats), ("at random", rng.random((TRIED, GRID**2)))):
        masked = [hidden(pixels, np.argsort(-each)[:HIDDEN]) for pixels, each in zip(pictures, scores, strict=True)]
        print(
            f"  {name}: {classifier.predict(masked).probabilities[np.arange(TRIED), plain.argmax(axis=1)].mean():.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
