"""Fits the model without any label of the target."""

from typing import NamedTuple

import numpy as np

from da_keras.adaptation import graph, mixture
from da_keras.adaptation.embedding import Projection, project
from da_keras.adaptation.geometry import group_means, unit
from da_keras.adaptation.hyperparameters import DEFAULTS, Hyperparameters
from da_keras.adaptation.observations import Observations
from da_keras.adaptation.open_set import like_examples, novelty, outliers
from da_keras.adaptation.posterior import Posterior, with_background
from da_keras.data.problem import NO_LABEL

_SMOOTHING_STEPS = 6


class _Rows(NamedTuple):
    """What is inferred of each row. `second_opinion` is the class of the nearest source mean, or else of the names."""

    classes: np.ndarray
    background: np.ndarray
    scores: np.ndarray
    points: np.ndarray
    second_opinion: np.ndarray


def _fit_camera(
    space: Projection, camera: int, scenes: np.ndarray, open_set: bool, hyper: Hyperparameters, seed: int
) -> _Rows:
    count = len(space.shares)
    scores, centred = scenes[:, :count] - space.origin, scenes[:, count:] - scenes[:, count:].mean(axis=0)
    source, points = space.source[:, count:], unit(centred)
    links, smoother = graph.neighbours(points, hyper.neighbours, seed), graph.Smoother.of(points, hyper.shift_shrinkage)

    def field(classes: np.ndarray) -> np.ndarray:
        return hyper.graph_weight * (links @ classes) + hyper.shift_weight * (smoother @ classes)

    gains = (
        (group_means(space.source[:, :count], space.labels, count) - space.origin).diagonal()
        * count
        / max(1, count - 1)
    )
    data = mixture.Camera(scores, space.noise, space.offset_variances[camera], gains, field)
    classes = mixture.fit(data, space.shares, hyper)
    shares, smoothed = classes.mean(axis=0), points
    for _ in range(_SMOOTHING_STEPS):
        smoothed = (1 - hyper.smoothing) * points + hyper.smoothing * (links @ smoothed)
    means = group_means(source, space.labels, count)
    means -= means.mean(axis=0)
    has_source = len(np.unique(space.labels)) == count
    return _Rows(
        classes=classes,
        background=novelty(source, space.labels, centred, classes, hyper, seed) if open_set else np.zeros(len(scenes)),
        scores=(classes + scores - scores.mean(axis=0) + shares) / 2,
        points=unit(smoothed),
        second_opinion=((centred + shares @ means) @ unit(means).T if has_source else scores).argmax(axis=1),
    )


def infer(
    seen: Observations, space: Projection, odd: np.ndarray, open_set: bool, hyper: Hyperparameters, seed: int
) -> Posterior:
    """The part of `fit` after the embedding. Each camera is a mixture without its `odd` rows; a scene counts once."""
    size, count = len(seen.target), seen.classes
    even = np.full((size, count), 1 / count, np.float32)
    found = _Rows(even, np.ones(size), even.copy(), unit(space.target[:, count:]), np.zeros(size, int))
    for camera in np.unique(seen.target_domains[~odd]):
        rows = np.flatnonzero((seen.target_domains == camera) & ~odd)
        scenes = np.unique(seen.scenes[rows], return_inverse=True)[1]
        means = group_means(space.target[rows], scenes, scenes.max() + 1)
        for whole, part in zip(found, _fit_camera(space, camera, means, open_set, hyper, seed), strict=True):
            whole[rows] = part[scenes]
    if open_set:
        found.background[like_examples(seen, found.classes.argmax(axis=1), hyper)] = 1
    known = 1 - found.background + 1e-9
    centre = np.average(found.classes, 0, known) @ group_means(space.source, space.labels, count)
    probabilities, nothing = with_background(found.classes, found.background), np.full(size, NO_LABEL)
    return Posterior(
        embedding=space.embedding,
        source=(space.source - centre).astype(np.float32),
        labels=space.labels,
        target=space.target,
        scenes=seen.scenes,
        points=found.points,
        scores=found.scores,
        unlabelled=probabilities,
        agreement=float(np.average(found.classes[np.arange(size), found.second_opinion], 0, known)),
        probabilities=probabilities,
        given=nothing,
        contradicted=nothing,
        layer_weights=space.layer_weights,
        hyper=hyper,
    )


def embed(seen: Observations, odd: np.ndarray, hyper: Hyperparameters, seed: int) -> Projection:
    """The first part of `fit`."""
    rows = np.flatnonzero(~odd | odd.all())
    return project(seen, rows[np.unique(seen.scenes[rows], return_index=True)[1]], hyper, seed)


def fit(seen: Observations, open_set: bool = True, seed: int = 0, hyper: Hyperparameters = DEFAULTS) -> Posterior:
    """Without `open_set` the background's probability is 0."""
    odd = outliers(seen, hyper, seed) if open_set else np.zeros(len(seen.target), bool)
    return infer(seen, embed(seen, odd, hyper, seed), odd, open_set, hyper, seed)
