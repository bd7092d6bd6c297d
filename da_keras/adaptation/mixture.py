"""Fits the model without any label of the target."""

import numpy as np
from scipy.special import softmax
from sklearn.utils.extmath import randomized_svd

from da_keras.adaptation.embedding import Embedding
from da_keras.adaptation.observations import Observations
from da_keras.adaptation.posterior import Posterior
from da_keras.data.problem import NO_LABEL


def fit(seen: Observations, open_set: bool = True, seed: int = 0) -> Posterior:
    """Without `open_set` the background's probability is 0."""
    labels, mean = seen.labels[seen.labels >= 0], seen.target.mean(axis=0)
    source = seen.source[seen.labels >= 0]
    source = source - source.mean(axis=0) if len(source) else source
    both = np.concatenate([source, seen.target - mean])
    scale = 1 / (both.std(axis=0) + 1e-6) / both.shape[1] ** 0.5
    basis = scale[:, None] * randomized_svd(both * scale, min(256, *both.shape), random_state=seed)[2].T
    embedding = Embedding(mean, basis.astype(np.float32))
    source, target = (source @ basis).astype(np.float32), embedding(seen.target)
    if len(source):
        gram = source.T @ source + 0.3 * np.eye(source.shape[1])
        logits = 8 * target @ np.linalg.solve(gram, source.T @ np.eye(seen.classes)[labels])
    else:
        pooled = seen.target[:, : seen.widths[0]]
        logits = 100 * pooled / np.linalg.norm(pooled, axis=1, keepdims=True) @ np.transpose(seen.names)
    prior = np.pad(softmax(logits, axis=1), ((0, 0), (0, 1))).astype(np.float32)
    nothing, weights = np.full(len(target), NO_LABEL), np.array(seen.widths) / sum(seen.widths)
    return Posterior(embedding, source, labels, target, seen.scenes, prior, nothing, nothing, weights, prior)
