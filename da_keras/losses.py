"""Adaptation losses: pure functions of `keras.ops`, computed in float32 or better whatever the inputs' precision."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

Tensor = Any

_TINY = 1e-12


def _precise(x: Tensor) -> Tensor:
    x = ops.convert_to_tensor(x)
    return x if keras.backend.standardize_dtype(x.dtype) == "float64" else ops.cast(x, "float32")


def _rows(x: Tensor) -> Tensor:
    return ops.cast(ops.shape(x)[0], x.dtype)


def _gram(a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, ops.transpose(b))


def _covariance_factor(x: Tensor) -> Tensor:
    """F with F'F equal to the covariance of the rows, which is zero for a single row."""
    return (x - ops.mean(x, axis=0)) / ops.sqrt(ops.maximum(_rows(x) - 1, 1))


def coral(source: Tensor, target: Tensor) -> Tensor:
    """Correlation alignment, |C_s - C_t|_F^2 / (4 d^2) (Sun and Saenko, 2016).

    With C = F'F it is (|F_s F_s'|^2 + |F_t F_t'|^2 - 2 |F_s F_t'|^2) / (4 d^2), which needs no d x d matrix.

    Args:
        source: `[n_s, d]`.
        target: `[n_t, d]`.
    """
    scale = (2 * source.shape[-1]) ** -0.5
    s, t = _covariance_factor(_precise(source)) * scale, _covariance_factor(_precise(target)) * scale
    ss, tt, st = (ops.sum(ops.square(_gram(a, b))) for a, b in ((s, s), (t, t), (s, t)))
    return ops.relu(ss + tt - 2 * st)


def mmd(
    source: Tensor,
    target: Tensor,
    *,
    scales: Sequence[float] = (0.25, 0.5, 1.0, 2.0, 4.0),
    weights: Sequence[float] | None = None,
    bandwidth: float | None = None,
) -> Tensor:
    """Squared maximum mean discrepancy, |mean phi(s) - mean phi(t)|^2 (Gretton et al., 2012).

    The kernel is sum_l weights_l exp(-|x - y|^2 / (scales_l bandwidth)). This is the biased estimate: two samples of
    one distribution give about 1 / n_s + 1 / n_t times (1 - the kernel's mean), not zero.

    Args:
        source: `[n_s, d]`.
        target: `[n_t, d]`.
        scales: a positive multiple of the bandwidth for each kernel.
        weights: non-negative and summing to 1. Default: equal.
        bandwidth: default: the mean squared distance between distinct rows of both batches, without gradient.
    """
    source, target = _precise(source), _precise(target)
    both = ops.concatenate([source, target])
    both = both - ops.mean(both, axis=0)  # Distances from a Gram matrix lose their digits far from the origin.
    return mmd_of_gram(_gram(both, both), ops.shape(source)[0], scales=scales, weights=weights, bandwidth=bandwidth)


def mmd_of_gram(
    gram: Tensor,
    sources: Any,
    *,
    scales: Sequence[float] = (0.25, 0.5, 1.0, 2.0, 4.0),
    weights: Sequence[float] | None = None,
    bandwidth: float | None = None,
) -> Tensor:
    """`mmd` from the inner products `[n, n]` of `sources` source rows followed by the target rows."""
    weights = [1 / len(scales)] * len(scales) if weights is None else weights
    if len(weights) != len(scales) or min(weights) < 0 or abs(sum(weights) - 1) > 1e-6 or min(scales) <= 0:
        raise ValueError("Each kernel needs a positive scale and a non-negative weight, and the weights must sum to 1.")
    n, n_source = _rows(gram), ops.cast(sources, gram.dtype)
    index = ops.arange(ops.shape(gram)[0])
    norms = ops.take(ops.reshape(gram, (-1,)), index * (ops.shape(gram)[0] + 1))
    distances = ops.relu(norms[:, None] + norms[None, :] - 2 * gram)
    if bandwidth is None:
        bandwidth = ops.stop_gradient(ops.sum(distances) / (n * (n - 1))) + _TINY
    kernel = sum(w * ops.exp(distances * (-1 / (s * bandwidth))) for s, w in zip(scales, weights, strict=True))
    signs = ops.where(index < sources, 1 / n_source, -1 / (n - n_source))
    return ops.relu(ops.sum(signs[:, None] * ops.matmul(kernel, signs[:, None])))


def entropy(logits: Tensor) -> Tensor:
    """The mean over rows of -sum_c p_c log p_c, in nats, with p = softmax(logits) of shape `[n, classes]`."""
    log_p = ops.log_softmax(_precise(logits))
    return -ops.mean(ops.sum(ops.exp(log_p) * log_p, axis=-1))


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over rows of -sum_c targets_c log softmax(logits)_c. Both are `[n, classes]`."""
    log_p = ops.log_softmax(_precise(logits))
    return -ops.mean(ops.sum(ops.cast(targets, log_p.dtype) * log_p, axis=-1))
