"""The linear map from a trunk's layers to the space in which the model works.

Its first coordinates are class scores: the source's shrunken linear discriminant (Friedman, 1989), plus the class
names. The others are the principal axes of both domains, each centred on itself.
"""

import dataclasses

import numpy as np
import scipy.linalg

from da_keras.adaptation import discriminant, layers
from da_keras.adaptation.geometry import blocks, group_means, sample_by_class
from da_keras.adaptation.hyperparameters import Hyperparameters
from da_keras.adaptation.observations import Observations
from da_keras.data.sampling import sample

# These bound the work. Means use every row; covariances use a sample.
_AXES = 256
_ROWS = 1500
_ROWS_FOR_AXES = 750


@dataclasses.dataclass(frozen=True)
class Embedding:
    """z = (x - mean) @ basis, for features x `[N, D]`, `mean` `[D]` and `basis` `[D, d]`."""

    mean: np.ndarray
    basis: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        parts = [(features[rows] - self.mean) @ self.basis for rows in blocks(len(features))]
        return np.concatenate(parts, dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class Projection:
    """Both domains in the embedding, and what the source says of the class scores.

    Attributes:
        source, labels: a sample of the source's rows, without the offsets between several sources.
        shares: of the classes in the whole source.
        origin: the class scores of the point midway between the source's classes.
        noise: the variance of a held-out source image's scores about its class's, summed over the classes.
        offset_variances: for each camera, the variance that its offset from the source has along directions that are
            like the discriminant's but fitted to no class, relative to that of its images.
        layer_weights: sum to 1.
    """

    embedding: Embedding
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    shares: np.ndarray
    origin: np.ndarray
    noise: float
    offset_variances: np.ndarray
    layer_weights: np.ndarray


def _principal_axes(rows: np.ndarray) -> np.ndarray:
    """`[D, d]`, each divided by the fourth root of its variance plus their mean: weak axes part similar classes."""
    count = min(_AXES, *rows.shape)
    values, vectors = scipy.linalg.eigh(rows @ rows.T, subset_by_index=(len(rows) - count, len(rows) - 1))
    values = values.clip(1e-4 * values.max() + 1e-12)
    return rows.T @ (vectors * values**-0.5 * (1 + values / values.mean()) ** -0.25)


def project(seen: Observations, known: np.ndarray, hyper: Hyperparameters, seed: int) -> Projection:
    """`known` are the target rows to learn from: one of each scene, and no outlier."""
    classed, domains = seen.labels >= 0, seen.target_domains
    rows = np.flatnonzero(classed)[sample_by_class(seen.labels[classed], _ROWS, seed)]
    source, labels = np.asarray(seen.source[rows], np.float32), seen.labels[rows]
    cameras = group_means(seen.target, domains, domains.max() + 1, np.bincount(known, minlength=len(domains)))
    some = known[sample(len(known), _ROWS_FOR_AXES, seed)]
    centre, target = cameras[domains[some]].mean(axis=0), seen.target[some] - cameras[domains[some]]
    centred = source - source.sum(axis=0) / max(1, len(source))
    # The names are read from the pooled output. As far as they label the source, the classes lie in that layer.
    named = discriminant.name_accuracy(seen) ** 2
    lift = min(1 / (1 - named), len(seen.widths))
    scale, layer_weights = layers.scale(centred, labels, target, seen.widths, lift, hyper.shrinkage, seed)

    shape = (seen.source_domains.max(initial=0) + 1, seen.classes)
    cells = seen.source_domains * seen.classes + seen.labels.clip(0)
    counts = np.bincount(cells, classed, np.prod(shape)).reshape(shape)
    own_means = group_means(seen.source, cells, counts.size, classed)
    means, offsets = discriminant.pool(own_means.reshape(*shape, -1), counts, centre, scale)
    sizes = counts.sum(axis=0)
    covered, middle = float(np.mean(sizes > 0)), means.sum(axis=0) / max(1, int(np.count_nonzero(sizes)))
    residuals = (source - own_means[cells[rows]]) * scale / max(1, len(rows)) ** 0.5
    source -= offsets[seen.source_domains[rows]]
    between = (means - middle) * (sizes > 0)[:, None]
    probes = np.concatenate([cameras - middle, target]) * scale
    scores, noise, squares = discriminant.ridge(residuals, between * scale, probes, hyper.shrinkage)
    scores = scale[:, None] * scores

    def spread(kernel: np.ndarray) -> float:
        """Of the target's scores. The source's classes count as one more image, for a target that has very few."""
        total = np.square(target @ kernel).sum() + np.square(between @ kernel).sum() / seen.classes
        return float(total / (len(target) + 1)) ** 0.5 + 1e-9

    scores, noise = covered * scores / spread(scores), covered * noise / spread(scores) ** 2
    if seen.names is not None:
        names = np.zeros_like(scores)
        names[: seen.widths[0]] = (seen.names - seen.names.mean(axis=0)).T
        trust = hyper.name_weight * covered * named * lift**0.5 + 1 - covered
        scores += trust * names / spread(names)
    scores /= spread(scores)
    offset_variances = squares[: len(cameras)] / (squares.mean() + 1e-9)
    # A class mean of few examples is fitted in part to their own noise, which acts like a further offset.
    optimism = np.einsum("cf,fc->c", between, scores) / sizes.clip(1)
    offset_variances += seen.classes * optimism.var()

    both = np.concatenate([centred[sample(len(centred), _ROWS_FOR_AXES, seed)], target]) * scale
    embedding = Embedding(centre, np.hstack([scores, scale[:, None] * _principal_axes(both)], dtype=np.float32))
    return Projection(
        embedding=embedding,
        source=embedding(source),
        labels=labels,
        target=embedding(seen.target),
        shares=covered * sizes / max(1, sizes.sum()) + (sizes == 0) / seen.classes,
        origin=(covered * middle - centre) @ scores,
        noise=noise,
        offset_variances=covered * offset_variances + 1 - covered,
        layer_weights=layer_weights,
    )
