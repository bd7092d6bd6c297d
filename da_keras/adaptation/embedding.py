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


def _pooled_sources(seen: Observations, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """The class means, each source's offset from them, and each row's weight: 0 if it is of no class.

    A source's class means err by their sampling noise and by its distance from the target, and are weighted by that.
    So a few labels from the target's own camera outweigh a large catalogue.
    """
    classed, count = seen.labels >= 0, seen.source_domains.max(initial=0) + 1
    labels, domains = seen.labels.clip(0), seen.source_domains
    cells = domains * seen.classes + labels
    sizes = np.bincount(cells, classed, count * seen.classes).reshape(count, -1)
    means = group_means(seen.source, cells, sizes.size, classed).reshape(count, seen.classes, -1)
    middles = np.einsum("dc,dcf->df", sizes / sizes.sum(axis=1, keepdims=True).clip(1), means)
    weights = sizes / (1 + sizes * np.square((middles - centre) * scale).sum(axis=1, keepdims=True))
    offsets = np.zeros_like(middles)
    for _ in range(1 if count == 1 else _OFFSET_STEPS):
        pooled = np.einsum("dc,dcf->cf", weights / weights.sum(axis=0).clip(1e-9), means - offsets[:, None])
        offsets = np.einsum("dc,dcf->df", weights / weights.sum(axis=1, keepdims=True).clip(1e-9), means - pooled)
    return pooled.astype(np.float32), offsets.astype(np.float32), classed * (weights / sizes.clip(1)).ravel()[cells]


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
    classed = np.flatnonzero(seen.labels >= 0)
    rows = classed[sample_by_class(seen.labels[classed], _ROWS, seed)]
    source, labels = np.asarray(seen.source[rows], np.float32), seen.labels[rows]
    some = known[sample(len(known), _ROWS_FOR_AXES, seed)]
    cameras = group_means(
        seen.target, seen.target_domains, seen.target_domains.max() + 1, np.isin(np.arange(len(seen.target)), known)
    )
    centre, target = (
        cameras[seen.target_domains[some]].mean(axis=0),
        seen.target[some] - cameras[seen.target_domains[some]],
    )
    centred = source - source.sum(axis=0) / max(1, len(source))

    variances = sum(np.square(x).sum(axis=0) / max(1, len(x)) for x in (centred, target)) / (1 + bool(len(source)))
    # A feature that hardly varies is mostly rounding, and must not be magnified.
    floors = [np.full(len(layer), 0.01 * layer.mean()) for layer in np.split(variances, np.cumsum(seen.widths)[:-1])]
    scale = ((variances + np.concatenate(floors) + 1e-12) * np.repeat(seen.widths, seen.widths)) ** -0.5
    few = sample_by_class(labels, _ROWS_FOR_LAYERS, seed)
    layer_weights = _layer_weights(centred[few] * scale.astype(np.float32), labels[few], seen.widths, hyper.shrinkage)
    scale = (scale * np.repeat(layer_weights, seen.widths) ** 0.5).astype(np.float32)

    means, offsets, weights = _pooled_sources(seen, centre, scale)
    sizes = np.bincount(seen.labels[classed], minlength=seen.classes)
    covered, middle = np.mean(sizes > 0), means.sum(axis=0) / max(1, np.count_nonzero(sizes))
    source -= offsets[seen.source_domains[rows]]
    residuals = (source - means[labels]) * scale * ((weights[rows] / weights[rows].sum()) ** 0.5)[:, None]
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
