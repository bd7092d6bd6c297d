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
# The pooled output counts this much more in the axes than in the scores. The inner layers group images by style.
_POOLED_WEIGHT = 2.0
# A target that varies less than this share of the source shows only noise and rounding.
_LEAST_SPREAD = 0.01
# The offset that is expected of the names' scores, against their spread.
_NAMES_OFFSET = 1.0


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
    """The embedding, and what the source says of its class scores. Its classes lie at about e_c - 1/C in those.

    Attributes:
        source, labels: a sample of the source's rows in the embedding, without the offsets between several sources.
        shares: of the classes in the whole source.
        origin: the class scores of the point midway between the source's classes.
        noise: the variance of one score of a held-out source image about its class's.
        offset_variances: for each camera, the variance of one score's offset. It is measured along directions that
            are like the discriminant's, but hold no class.
        worth: what the class scores count for. It is 1 if the source has every class.
        layer_weights: sum to 1.
    """

    embedding: Embedding
    source: np.ndarray
    labels: np.ndarray
    shares: np.ndarray
    origin: np.ndarray
    noise: float
    offset_variances: np.ndarray
    worth: float
    layer_weights: np.ndarray


def _principal_axes(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`[D, d]`, from centred rows. The target's have a mean square of about 1 on them.

    Each axis is divided by the fourth root of its variance plus their mean, since weak axes part similar classes.
    """
    sizes = [np.linalg.norm(rows) / max(1, len(rows)) ** 0.5 for rows in (source, target)]
    # A fixed camera's images differ very little, and those differences are all that matters there.
    size = max(sizes[1], _LEAST_SPREAD * sizes[0], 1e-6)
    rows = np.concatenate([source / max(sizes[0], 1e-6), target / size])
    count = min(_AXES, *rows.shape)
    values, vectors = scipy.linalg.eigh(rows @ rows.T, subset_by_index=(len(rows) - count, len(rows) - 1))
    values = values.clip(1e-4 * values.max() + 1e-12)
    whitening = (1 + values / values.mean()) ** -0.25
    typical = np.sqrt(np.square(whitening) @ values / len(rows))
    return rows.T @ (vectors * values**-0.5 * whitening) / (size * max(typical, 0.1))


def project(
    seen: Observations, target: np.ndarray, cameras: np.ndarray, hyper: Hyperparameters, seed: int
) -> Projection:
    """`target` are the features to learn from, without outliers or near copies. `cameras` has each row's, from 0."""
    classed, dimensions = seen.labels >= 0, max(1, seen.classes - 1)
    rows = np.flatnonzero(classed)[sample_by_class(seen.labels[classed], _ROWS, seed)]
    source, labels = np.asarray(seen.source[rows], np.float32), seen.labels[rows]
    camera_means, some = group_means(target, cameras, cameras.max() + 1), sample(len(target), _ROWS_FOR_AXES, seed)
    centre, target = camera_means[cameras[some]].mean(axis=0), target[some] - camera_means[cameras[some]]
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
    residuals, between = source - own_means[cells[rows]], (means - middle) * (sizes > 0)[:, None]
    nuisances = target[:0] if seen.nuisances is None else seen.nuisances
    linear = discriminant.ridge(residuals * scale, between * scale, nuisances * scale, hyper.shrinkage)

    def spread(weights: np.ndarray) -> float:
        """Of the target's scores. The source's classes count as one more image, for a target that has very few."""
        total = np.square(target @ weights).sum() + np.square(between @ weights).sum() / seen.classes
        return float(total / (len(target) + 1)) ** 0.5 + 1e-9

    factor = covered / spread(scale[:, None] * linear.weights)
    scores, held_out = factor * scale[:, None] * linear.weights, factor * linear.held_out
    if seen.names is not None:
        names = np.zeros_like(scores)
        names[: seen.widths[0]] = (seen.names - seen.names.mean(axis=0)).T
        names *= (hyper.name_weight * covered * named * lift**0.5 + 1 - covered) / spread(names)
        scores, held_out = scores + names, held_out + residuals @ names
    # Where names stand in for the source, its gain is not known. The target's is then taken to be the usual one.
    own_gains = np.einsum("cf,fc->c", between, scores)
    gain = max(own_gains.sum() / dimensions + (1 - covered) * spread(scores) / hyper.gain, 1e-9)
    scores /= gain

    shifts = np.square(factor / gain * (camera_means - middle) * scale @ linear.null).sum(axis=1)
    # A class mean of few examples is fitted in part to their own noise, which acts like a further offset.
    optimism = seen.classes * np.var(own_gains / gain / sizes.clip(1))
    unknown_offset = (1 - covered) * (_NAMES_OFFSET * spread(scores)) ** 2

    pooled_first = scale * np.where(np.arange(len(scale)) < seen.widths[0], _POOLED_WEIGHT**0.5, 1).astype(np.float32)
    axes = _principal_axes(centred[sample(len(centred), _ROWS_FOR_AXES, seed)] * pooled_first, target * pooled_first)
    embedding = Embedding(centre, np.hstack([scores, pooled_first[:, None] * axes], dtype=np.float32))
    return Projection(
        embedding=embedding,
        source=embedding(source - offsets[seen.source_domains[rows]]),
        labels=labels,
        shares=covered * sizes / max(1, sizes.sum()) + (sizes == 0) / seen.classes,
        origin=(covered * middle - centre) @ scores,
        noise=float(np.square(held_out / gain).sum()) / max(1, len(rows)) / dimensions,
        offset_variances=(shifts + optimism + unknown_offset) / dimensions,
        worth=covered + (1 - covered) * hyper.names_alone,
        layer_weights=layer_weights,
    )
