"""How much each of a trunk's layers counts."""

import numpy as np

from da_keras.adaptation.geometry import sample_by_class

# It bounds the work.
_ROWS = 400


def _weights(rows: np.ndarray, labels: np.ndarray, widths: tuple[int, ...], shrinkage: float) -> np.ndarray:
    """From equal weights, one fixed-point step up the source's marginal likelihood (MacKay, 1992).

    More steps would keep only the layers that part the source best, and those need not hold in the target.
    """
    if len(widths) == 1 or len(rows) == 0:
        return np.full(len(widths), 1 / len(widths))
    kernels = np.stack([layer @ layer.T for layer in np.split(rows, np.cumsum(widths)[:-1], axis=1)]).astype(float)
    precision = np.linalg.inv(kernels.mean(axis=0) + shrinkage * len(rows) * np.eye(len(rows)))
    wanted = labels[:, None] == np.unique(labels)
    dual = precision @ (wanted - wanted.mean(axis=0))
    return (np.tensordot(kernels, dual @ dual.T) + 1e-9) / (np.tensordot(kernels, precision) + 1e-9)


def scale(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    widths: tuple[int, ...],
    lift: float,
    shrinkage: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """From centred rows, the factors that give each layer its weight as its total variance; and those weights.

    `lift` multiplies the weight of the first layer.
    """
    variances = np.mean([np.square(x).mean(axis=0) for x in (source, target) if len(x)], axis=0)
    # A feature that hardly varies is mostly rounding, and must not be magnified.
    floors = 0.01 * np.repeat([layer.mean() for layer in np.split(variances, np.cumsum(widths)[:-1])], widths)
    factors = (((variances + floors + 1e-12) * np.repeat(widths, widths)) ** -0.5).astype(np.float32)
    few = sample_by_class(labels, _ROWS, seed)
    weights = _weights(source[few] * factors, labels[few], widths, shrinkage)
    weights[0] *= lift
    weights /= weights.sum()
    return factors * np.repeat(weights**0.5, widths).astype(np.float32), weights
