"""Finds the groups of a camera's images that are of a class which the source lacks. `docs/unknown.md` explains it.

Each source image votes for the target images that are most like it. A group that gets few votes, and lies far from
the images that match a class best, is novel. Both signs compare the target with itself, so a shift counts against none.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from da_keras.adaptation import graph
from da_keras.adaptation.geometry import group_means, unit
from da_keras.adaptation.hyperparameters import Hyperparameters

# They turn cosines into logits: between two images, and between an image and a class.
_IMAGE_SCALE, _CLASS_SCALE = 20.0, 15.0
# Where the classes' best matches are closer than this, all cosines are spread wider, and the votes are made softer.
_CLOSE_MATCH = 0.5
# The share of an even class that is its core.
_CORE = 0.2
_NEIGHBOURS, _SMOOTHING = 7, 0.8
_FEWEST_VOTES, _MOST_VOTES = 0.075, 2.0
# Cosines to a core below this are all alike.
_UNRELATED = 0.05
# How strongly the share of novel images in a camera sways each one's log-odds.
_SWAY = 1.7
_PART_OF_A_CLASS = 0.7
# A group that gets more than this share of the usual votes is claimed by some class.
_CLAIMED = 0.68
# A group is another camera if its class scores vary this much, against the rest's. If it also lies `_FURTHER` times as
# far from the source as the rest does, in squared distance, the smaller value is enough.
_SPREAD, _SPREAD_IF_FURTHER, _FURTHER = 0.75, 0.3, 2.9
# Images hold the classes if those have this `closeness` among them.
_RESEMBLANCE = 0.2
_STEPS = 12
_TINY = 1e-9


@dataclasses.dataclass(frozen=True)
class Domains:
    """The source and one camera on the embedding's principal axes, with the camera's class scores."""

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    scores: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return group_means(self.source, self.labels, self.scores.shape[1])

    @property
    def can_tell(self) -> bool:
        """It takes source images of every class, and enough target images to form groups."""
        return len(np.unique(self.labels)) == self.scores.shape[1] and len(self.target) > 2 * _NEIGHBOURS


def _aligned(both: Domains) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The directions of the source's images, of its class means and of the target's images, from a common centre.

    What varies within a source class, or between neighbours in the target, is partly taken out. The target's offset
    is measured between images that choose each other, so that neither absent classes nor novel ones count.
    """
    means, target = both.means, both.target - both.target.mean(axis=0)
    links = graph.neighbours(unit(target), np.arange(len(target)), 3)
    noises = both.source - means[both.labels], (target - links @ target) * 0.75**0.5
    values, vectors = np.linalg.eigh(sum(noise.T @ noise / len(noise) for noise in noises))
    axes, middle = vectors / np.sqrt(values.clip(0) + values.mean() + _TINY), means.mean(axis=0)
    source, means, target = (both.source - middle) @ axes, (means - middle) @ axes, target @ axes

    offset = -softmax(_CLASS_SCALE * unit(target) @ unit(means).T, axis=1).mean(axis=0) @ means
    for _ in range(2):
        logits = _IMAGE_SCALE * unit(target - offset) @ unit(source).T
        pairs = softmax(logits, axis=0) * softmax(logits, axis=1)
        offset = (pairs.sum(axis=1) @ target - pairs.sum(axis=0) @ source) / pairs.sum()
    return unit(source), unit(means), unit(target - offset)


def _votes(source: np.ndarray, labels: np.ndarray, target: np.ndarray, scale: float) -> np.ndarray:
    """For each target image, 1 on average. Every class has as many votes to give.

    A few images show little of their class's variety, so each of them spreads its vote more widely.
    """
    peers = np.bincount(labels)[labels].astype(np.float32)
    votes = softmax(target @ source.T * (scale * peers / (peers + 2)), axis=0) @ (1 / peers)
    return votes / votes.mean()


class _Signs(NamedTuple):
    """For each image, averaged with its neighbours: its share of the usual votes, and its cosine to the nearest core.

    `closeness` is the median cosine of the classes' cores to the source's means.
    """

    votes: np.ndarray
    to_core: np.ndarray
    closeness: float


def _signs(both: Domains) -> _Signs:
    source, means, target = _aligned(both)
    links = graph.neighbours(target, np.arange(len(target)), _NEIGHBOURS)
    matches = graph.smoothed(target @ means.T, links, _SMOOTHING)
    present, guesses = np.unique(matches.argmax(axis=1), return_inverse=True)
    cores = np.argsort(-matches, axis=0)[: max(3, int(_CORE * len(target) / len(means)))]
    to_core = graph.smoothed((target @ unit(target[cores].mean(axis=0)).T).max(axis=1), links, _SMOOTHING)

    closeness = float(np.median(np.take_along_axis(matches, cores, axis=0).mean(axis=0)[present]))
    scale = _IMAGE_SCALE / max(closeness / _CLOSE_MATCH, 1) ** 2
    votes = graph.smoothed(_votes(source, both.labels, target, scale), links, _SMOOTHING)
    # The votes for a large class are spread thin. So they are measured against those of its best images.
    best = np.array([np.quantile(votes[guesses == guess], 0.9) for guess in range(len(present))])
    return _Signs(votes / best.clip(_TINY, 1)[guesses], to_core, closeness)


def holds_the_classes(both: Domains) -> bool:
    """Whether these images, taken as a camera of their own, fall into groups that lie as the source's classes do."""
    return both.can_tell and _signs(both).closeness > _RESEMBLANCE


def _is_another_camera(both: Domains, rows: np.ndarray) -> bool:
    """Whether the classes vary among these rows too, as they do where one folder mixes two cameras or styles."""
    middle = both.means.mean(axis=0)
    own, others = (np.square(both.target[part].mean(axis=0) - middle).sum() for part in (rows, ~rows))
    least = _SPREAD_IF_FURTHER if own > _FURTHER * others else _SPREAD
    # An image of a large class counts less, or uneven classes would hide how much the rest's scores vary.
    guesses = (rest := both.scores[~rows]).argmax(axis=1)
    weights = np.bincount(guesses)[guesses] ** -0.5
    usual = np.average(np.square(rest - np.average(rest, 0, weights)).sum(axis=1), weights=weights)
    return both.scores[rows].var(axis=0).sum() > least**2 * usual


def novel(both: Domains, hyper: Hyperparameters) -> np.ndarray:
    """Whether each of the camera's images is novel."""
    nothing = np.zeros(len(both.target), bool)
    if not both.can_tell:
        return nothing
    signs = _signs(both)
    own = hyper.novelty_bias - hyper.vote_weight * np.log(signs.votes.clip(_FEWEST_VOTES, _MOST_VOTES))
    own -= hyper.core_weight * signs.to_core.clip(_UNRELATED)
    # Part of a known class can look novel too. With few classes, such a part is a large share of the camera.
    usual, log_odds = logit(min(hyper.novel_share + _PART_OF_A_CLASS / both.scores.shape[1], 0.9)), own
    for _ in range(_STEPS):
        share = (expit(log_odds).sum() + 0.5) / (len(own) + 1)
        log_odds = own + _SWAY * (logit(share) - usual)
    rows = log_odds > 0
    if rows.all() or not rows.any() or signs.votes[rows].mean() > _CLAIMED or _is_another_camera(both, rows):
        return nothing
    return rows
