"""The linear map from a trunk's layers to the space in which the model works.

Its first coordinates are class scores: the source's shrunken linear discriminant (Friedman, 1989), plus the class
names. The others are the principal axes of both domains, each centred on itself.
"""

import dataclasses

import numpy as np
import scipy.linalg

from da_keras.adaptation.geometry import blocks, group_means, sample_by_class, unit
from da_keras.adaptation.hyperparameters import Hyperparameters
from da_keras.adaptation.observations import Observations
from da_keras.data.sampling import sample

# These bound the work. Means use every row; covariances use a sample.
_AXES = 256
_ROWS = 1500
_ROWS_FOR_AXES = 750
_ROWS_FOR_LAYERS = 400
_OFFSET_STEPS = 10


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


def _layer_weights(rows: np.ndarray, labels: np.ndarray, widths: tuple[int, ...], shrinkage: float) -> np.ndarray:
    """From equal weights, one fixed-point step up the source's marginal likelihood (MacKay, 1992).

    More steps would keep only the layers that part the source best, and those need not hold in the target.
    """
    if len(widths) == 1 or len(rows) == 0:
        return np.full(len(widths), 1 / len(widths))
    kernels = np.stack([layer @ layer.T for layer in np.split(rows, np.cumsum(widths)[:-1], axis=1)]).astype(float)
    precision = np.linalg.inv(kernels.mean(axis=0) + shrinkage * len(rows) * np.eye(len(rows)))
    wanted = labels[:, None] == np.unique(labels)
    dual = precision @ (wanted - wanted.mean(axis=0))
    weights = (np.tensordot(kernels, dual @ dual.T) + 1e-9) / (np.tensordot(kernels, precision) + 1e-9)
    return weights / weights.sum()


def _pool(means: np.ndarray, sizes: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each source's class `means` `[S, C, D]`, the common ones and each source's offset from them.

    A source's means err by their sampling noise and by its distance from the target's `centre`, and are weighted by
    that. So a few labels from the target's own camera outweigh a large catalogue.
    """

    def average(weights: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
        return (values * (weights / weights.sum(axis, keepdims=True).clip(1e-9))[..., None].astype(np.float32)).sum(
            axis
        )

    weights = sizes / (1 + sizes * np.square((average(sizes, means, 1) - centre) * scale).sum(axis=1, keepdims=True))
    offsets = np.zeros_like(means[:, 0])
    for _ in range(1 if len(means) == 1 else _OFFSET_STEPS):
        pooled = average(weights, means - offsets[:, None], 0)
        offsets = average(weights, means - pooled, 1)
    return pooled, offsets


def _scale(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, widths: tuple[int, ...], shrinkage: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """From centred rows, the factors that give each layer its weight as its total variance; and those weights."""
    variances = np.mean([np.square(x).mean(axis=0) for x in (source, target) if len(x)], axis=0)
    # A feature that hardly varies is mostly rounding, and must not be magnified.
    floors = 0.01 * np.repeat([layer.mean() for layer in np.split(variances, np.cumsum(widths)[:-1])], widths)
    scale = (((variances + floors + 1e-12) * np.repeat(widths, widths)) ** -0.5).astype(np.float32)
    few = sample_by_class(labels, _ROWS_FOR_LAYERS, seed)
    weights = _layer_weights(source[few] * scale, labels[few], widths, shrinkage)
    return scale * np.repeat(weights**0.5, widths).astype(np.float32), weights


def _discriminant(
    residuals: np.ndarray, means: np.ndarray, probes: np.ndarray, shrinkage: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Ridge regression on equally weighted classes, solved in the dual.

    Returns its weights `[D, classes]`, its leave-one-out noise, and the mean square that each of the `probes` scores
    under regressions on random targets.
    """
    count = len(residuals)
    rows = np.concatenate([residuals, means / len(means) ** 0.5], dtype=np.float32)
    precision = np.linalg.inv(rows @ rows.T + shrinkage * np.eye(len(rows))).astype(np.float32)
    weights = rows.T @ precision[:, count:] / len(means) ** 0.5
    # A class of few examples gets short weights, which fit those and score new images low (Kang et al., 2020).
    weights = unit(weights.T).T
    weights -= weights.mean(axis=1, keepdims=True)
    noise = np.square(residuals @ weights / (shrinkage * precision.diagonal()[:count, None])).sum()
    return weights, float(noise), np.square(precision @ (rows @ probes.T)).sum(axis=0)


def _name_accuracy(seen: Observations, names: np.ndarray) -> float:
    """The names' balanced accuracy on the source, scaled from 0 at chance to 1."""
    rows = np.flatnonzero(seen.labels >= 0)
    right = (seen.source[:, : seen.widths[0]] @ names.T).argmax(axis=1)[rows] == seen.labels[rows]
    sizes = np.bincount(seen.labels[rows], minlength=seen.classes)
    accuracy = (right / sizes[seen.labels[rows]]).sum() / max(1, np.count_nonzero(sizes))
    return max(0.0, (accuracy * seen.classes - 1) / max(1, seen.classes - 1))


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
    scale, layer_weights = _scale(centred, labels, target, seen.widths, hyper.shrinkage, seed)

    shape = (seen.source_domains.max(initial=0) + 1, seen.classes)
    cells = seen.source_domains * seen.classes + seen.labels.clip(0)
    counts = np.bincount(cells, classed, np.prod(shape)).reshape(shape)
    own_means = group_means(seen.source, cells, counts.size, classed)
    means, offsets = _pool(own_means.reshape(*shape, -1), counts, centre, scale)
    sizes = counts.sum(axis=0)
    covered, middle = float(np.mean(sizes > 0)), means.sum(axis=0) / max(1, int(np.count_nonzero(sizes)))
    residuals = (source - own_means[cells[rows]]) * scale / max(1, len(rows)) ** 0.5
    source -= offsets[seen.source_domains[rows]]
    between = (means - middle) * (sizes > 0)[:, None]
    probes = np.concatenate([cameras - middle, target]) * scale
    scores, noise, squares = _discriminant(residuals, between * scale, probes, hyper.shrinkage)
    scores = scale[:, None] * scores

    def spread(kernel: np.ndarray) -> float:
        """Of the target's scores. The source's classes count as one more image, for a target that has very few."""
        total = np.square(target @ kernel).sum() + np.square(between @ kernel).sum() / seen.classes
        return float(total / (len(target) + 1)) ** 0.5 + 1e-9

    scores, noise = covered * scores / spread(scores), covered * noise / spread(scores) ** 2
    if seen.names is not None:
        names = np.zeros_like(scores)
        names[: seen.widths[0]] = (seen.names - seen.names.mean(axis=0)).T
        trust = hyper.name_weight * covered * _name_accuracy(seen, seen.names) ** 2 + 1 - covered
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
