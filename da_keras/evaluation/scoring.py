"""Scores predictions against labels."""

import math
from typing import Any

import numpy as np
from scipy.special import betaincinv

_BINS = 15
_COVERAGE = 0.8
_Z_95 = 1.959964


def score(
    truth: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, unknown: int | None = None
) -> dict[str, Any]:
    """Accuracies and the expected calibration error, in percent, from class indices and confidences.

    `unknown` is the index that stands for none of the classes. If `truth` has it, the scores of `open_set` are added.
    """
    correct = predicted == truth
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    surest = np.argsort(-confidence, kind="stable")[: math.ceil(_COVERAGE * len(truth))]
    return {
        "images": len(truth),
        "accuracy": 100 * float(correct.mean()),
        "mean_class_accuracy": float(np.mean([accuracy for _, accuracy in per_class(truth, predicted).values()])),
        "calibration_error": 100 * float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(truth)),
        "accuracy_at_80_coverage": 100 * float(correct[surest].mean()),
        **(open_set(truth, predicted, unknown) if unknown is not None and unknown in truth else {}),
    }


def open_set(truth: np.ndarray, predicted: np.ndarray, unknown: int) -> dict[str, Any]:
    """The known classes' mean accuracy, the share of other images caught, and their harmonic mean, the H-score."""
    classes = per_class(truth, predicted)
    images, caught = classes.pop(unknown)
    known = float(np.mean([accuracy for _, accuracy in classes.values()])) if classes else None
    h_score = known and 2 * known * caught / (known + caught)
    return {"unknown_images": images, "known_class_accuracy": known, "unknown_caught": caught, "h_score": h_score}


def measure(correct: np.ndarray) -> dict[str, Any]:
    """An accuracy with Clopper and Pearson's 95% interval, which unlike Wilson's keeps its coverage near 100%."""
    right, wrong = int(correct.sum()), int((~correct).sum())
    low = betaincinv(right, wrong + 1, 0.025) if right else 0
    high = betaincinv(right + 1, wrong, 0.975) if wrong else 1
    interval = [100 * float(low), 100 * float(high)]
    return {"images": len(correct), "accuracy": 100 * right / len(correct), "interval": interval}


def per_class(truth: np.ndarray, predicted: np.ndarray) -> dict[int, tuple[int, float]]:
    """The number of images and the accuracy of each class that occurs."""
    counts, hits = np.bincount(truth), np.bincount(truth, predicted == truth)
    return {int(c): (int(counts[c]), 100 * float(hits[c] / counts[c])) for c in np.flatnonzero(counts)}


def compare(adapted_correct: np.ndarray, baseline_correct: np.ndarray, name: str = "source-only") -> dict[str, Any]:
    """The gain in points with its paired 95% interval (Agresti and Min, 2005), and what follows from it."""
    count = len(adapted_correct)
    won, lost = int((adapted_correct & ~baseline_correct).sum()), int((~adapted_correct & baseline_correct).sum())
    # Half an image is added to each cell of the 2 x 2 table.
    centre = (won - lost) / (count + 2)
    margin = _Z_95 * math.sqrt(won + lost + 1 - (won - lost) ** 2 / (count + 2)) / (count + 2)
    low, high = 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)
    adapted, baseline = 100 * float(adapted_correct.mean()), 100 * float(baseline_correct.mean())
    outcome = "better" if low > 0 else "worse" if high < 0 else "cannot tell"
    return {
        "images": count,
        "adapted_accuracy": adapted,
        "source_only_accuracy": baseline,
        "interval": [low, high],
        "outcome": outcome,
        "summary": f"{outcome}. On {count} labelled images the adapted model scores {adapted:.1f}% and {name} "
        f"{baseline:.1f}%: {adapted - baseline:+.1f} points, with a 95% interval from {low:+.1f} to {high:+.1f}.",
    }
