"""What is believed of each target image, and how labels change that."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from scipy.special import softmax

from da_keras.adaptation import teaching
from da_keras.adaptation.embedding import Embedding
from da_keras.adaptation.geometry import sample_by_class
from da_keras.adaptation.graph import Smoother
from da_keras.adaptation.hyperparameters import DEFAULTS, Hyperparameters
from da_keras.data.problem import NO_CLASS, NO_LABEL

# These bound the work. Labels beyond the most still hold for their own scenes, and the head learns from them.
_MOST_LABELS = 1500
_STEPS = 3


def with_background(probabilities: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Adds the last column. It is set against the best class, so that doubt between classes does not make it win."""
    weights = np.column_stack([probabilities * (1 - chance[:, None]), probabilities.max(axis=1) * chance])
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Posterior:
    """The fitted model. Its rows are the target's.

    Attributes:
        embedding: maps the target's features to `target`.
        source, labels: a sample of the source, embedded and moved by the target's offset, and its classes.
        scenes: a number that each row shares with its near copies.
        points: unit rows, each averaged with its neighbours, on which the labels' kernel is taken.
        scores: the mixture's, without labels, `[N, classes]`: about 1 for a row's class and 0 for the others.
        unlabelled: the mixture's `probabilities`, likewise.
        agreement: the chance that the nearest class mean confirms the mixture's label.
        probabilities: `[N, classes + 1]`. The last column is the background: an image of none of the classes.
        given: the labels that it is conditioned on: a class index, `NO_CLASS` or `NO_LABEL` for each row.
        contradicted: for each row whose label is likelier a slip than right, the likeliest class. Else `NO_LABEL`.
        layer_weights: the share of each layer in the embedding.
    """

    embedding: Embedding
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    scenes: np.ndarray
    points: np.ndarray
    scores: np.ndarray
    unlabelled: np.ndarray
    agreement: float
    probabilities: np.ndarray
    given: np.ndarray
    contradicted: np.ndarray
    layer_weights: np.ndarray
    hyper: Hyperparameters = DEFAULTS

    @property
    def classes(self) -> int:
        return self.probabilities.shape[1] - 1

    @property
    def confidence(self) -> float:
        """The mean confidence that answers deserve. It is a guess, which labels improve and only a check can prove."""
        count, rest = np.sum(self.given != NO_LABEL), self.probabilities[self.given == NO_LABEL]
        own = rest.max(axis=1).mean() if len(rest) else 1
        return float(np.average([self.agreement, own], weights=[self.hyper.evidence_weight, count]))

    @functools.cached_property
    def _smoother(self) -> Smoother:
        return Smoother.of(self.points, self.hyper.shift_shrinkage)

    def _background(self, rows: np.ndarray, labels: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        """Its probability, corrected near the labels. The kernel loses its constant, so that far images stay."""
        local, outside = similarities - np.float32(np.exp(-1)), self.unlabelled[:, -1]
        prior = outside / (outside + self.unlabelled[:, :-1].max(axis=1))
        weights = np.linalg.solve(
            local[rows] + self.hyper.label_error * np.eye(len(rows)), (labels == NO_CLASS) - prior[rows]
        )
        return np.clip(prior + local @ weights.astype(np.float32), 0, 1)

    def _classes(
        self, rows: np.ndarray, labels: np.ndarray, similarities: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of the classes, and the likeliest one for each of the labelled `rows`."""
        hyper, prior = self.hyper, np.pad(self.scores, ((0, 0), (0, count - self.scores.shape[1]))) - 1 / count
        if not len(rows):
            return softmax(hyper.label_scale * prior, axis=1), labels
        fit = teaching.regress(self.points[rows], prior[rows], labels, hyper)
        scores = fit.trust * prior + similarities @ fit.weights
        probabilities = softmax(hyper.label_scale * scores, axis=1)
        for _ in range(_STEPS):
            probabilities[rows] = labels[:, None] == np.arange(count)
            field = hyper.shift_weight * (self._smoother @ (probabilities - probabilities.mean(axis=0)))
            probabilities = softmax(hyper.label_scale * (scores + field), axis=1)
        return probabilities, teaching.likelier_labels(fit.held_out, labels, hyper)

    def condition(self, given: np.ndarray, classes: int | None = None) -> "Posterior":
        """With these labels in place of any earlier ones. A larger `classes` adds classes after the others."""
        count, old = classes or self.classes, self.scores.shape[1]
        labelled, contradicted = np.flatnonzero(given != NO_LABEL), np.full(len(given), NO_LABEL)
        if not len(labelled):
            probabilities = np.insert(self.unlabelled, [old] * (count - old), 0, axis=1)
            return dataclasses.replace(self, probabilities=probabilities, given=given, contradicted=contradicted)
        rows = labelled[np.unique([self.scenes[labelled], given[labelled]], return_index=True, axis=1)[1]]
        rows = rows[sample_by_class(given[rows], _MOST_LABELS, 0)]
        labels, classed = given[rows], given[rows] != NO_CLASS
        similarities = teaching.kernel(self.points, self.points[rows])
        background = self._background(rows, labels, similarities)
        inside, likeliest = self._classes(rows[classed], labels[classed], similarities[:, classed], count)
        contradicted[rows[classed]] = np.where(likeliest == labels[classed], NO_LABEL, likeliest)
        probabilities = with_background(inside, background)
        of_scenes = np.full(self.scenes.max() + 1, NO_LABEL)
        of_scenes[self.scenes[labelled]] = given[labelled]
        fixed = np.where(given == NO_LABEL, of_scenes[self.scenes], given)
        probabilities[fixed != NO_LABEL] = np.where(fixed == NO_CLASS, count, fixed)[
            fixed != NO_LABEL, None
        ] == np.arange(count + 1)
        return dataclasses.replace(self, probabilities=probabilities, given=given, contradicted=contradicted)

    def save(self, path: Path) -> None:
        """Writes an `.npz` file."""
        names = [field.name for field in dataclasses.fields(self) if field.name not in ("embedding", "hyper")]
        np.savez(path, **{name: getattr(self, name) for name in names}, **vars(self.embedding))

    @classmethod
    def load(cls, path: Path) -> "Posterior":
        with np.load(path) as stored:
            arrays = dict(stored)
        return cls(Embedding(arrays.pop("mean"), arrays.pop("basis")), **arrays)
