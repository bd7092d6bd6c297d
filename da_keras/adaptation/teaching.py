"""Gaussian-process regression from labels to the other images (Rasmussen and Williams, 2006, sections 2.2 and 5.4.2).

    one-hot label = trust * (the scores so far) + f(point) + noise,      f ~ GP(0, kernel)

One hypothesis is cautious: full trust, and labels that correct only their surroundings. The others range from there to
labels that take the model's place. They are averaged, by how well each predicts every label from the others.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from da_keras.adaptation import kernels
from da_keras.adaptation.hyperparameters import Hyperparameters
from da_keras.adaptation.predictor import LOGIT_SCALE

_TRUSTS = (0.0, 0.5, 1.0)
_NOISES = (0.03, 0.2, 1.0)
_CAUTIOUS_SHARPNESS, _CAUTIOUS_NOISE = 3.0, 1.5
# A label of a class that the model lacks is no mere mistake near a border, and counts for more.
_NEW_CLASS_NOISE = 0.2
# The model's own answers for a class count for this many labels that confirm it.
_OWN_ANSWERS = 0.7
# Each held-out score is a little less sure than it says.
_HELD_OUT_SCALE = 0.75 * LOGIT_SCALE


class Belief(NamedTuple):
    """Scores that sum to about 0 over the classes, for the images that labels reach, and for the labelled ones.

    Attributes:
        trust: the share of the first scores that is left in them.
        held_out: each labelled image's scores from the other labels alone.
    """

    trust: float
    reached: np.ndarray
    labelled: np.ndarray
    held_out: np.ndarray


class Labels(NamedTuple):
    """`points` are those of the labelled images, and `reached` those of the images that they are to teach."""

    classes: np.ndarray
    asked: np.ndarray
    is_new_class: np.ndarray
    points: np.ndarray
    reached: np.ndarray


def _hypotheses(before: Belief, labels: Labels, used: np.ndarray) -> Iterator[Belief]:
    """The belief after the `used` labels under each hypothesis, the cautious one first."""
    count = before.reached.shape[1]
    wanted = np.eye(count, dtype=np.float32)[labels.classes[used]] - 1 / count
    points, everything = labels.points[used], np.concatenate([labels.reached, labels.points])

    def belief(trust: float, similarities: np.ndarray, precision: np.ndarray, keep_shares: bool = False) -> Belief:
        weights = (precision @ (wanted - trust * before.labelled[used])).astype(np.float32)
        reached, labelled = np.split(similarities @ weights, [len(labels.reached)])
        mean = reached.mean(axis=0) if keep_shares else 0
        labelled = trust * before.labelled + labelled - mean
        held_out = labelled.copy()
        held_out[used] = wanted - weights / precision.diagonal()[:, None] - mean
        return Belief(trust * before.trust, trust * before.reached + reached - mean, labelled, held_out)

    near = kernels.fading(everything, points, _CAUTIOUS_SHARPNESS)
    noises = np.where(labels.is_new_class[used], _NEW_CLASS_NOISE, _CAUTIOUS_NOISE)
    yield belief(1, near, np.linalg.inv(near[len(labels.reached) :][used] + np.diag(noises)), keep_shares=True)

    far = kernels.broad(everything, points)
    values, vectors = np.linalg.eigh(far[len(labels.reached) :][used].astype(float))
    precisions = [vectors / (values + noise) @ vectors.T for noise in _NOISES]
    for precision, trust in itertools.product(precisions, _TRUSTS):
        yield belief(trust, far, precision)


def _log_likelihoods(scores: np.ndarray, classes: np.ndarray, hyper: Hyperparameters) -> np.ndarray:
    chances = softmax(_HELD_OUT_SCALE * scores, axis=1)[np.arange(len(scores)), classes]
    return np.log(chances + hyper.label_error / scores.shape[1])


def _as_if_random(before: Belief, labels: Labels, hyper: Hyperparameters) -> tuple[np.ndarray, np.ndarray]:
    """Weights for the picked labels and for the model's own answers, with which they stand for a random sample.

    People pick mistakes, or one class. So the share of mistakes among their labels says nothing, and the model is taken
    to be mostly right. Its right answers are spread over the classes as its answers are. Labels that confirm it stand
    for them, and where a class has few such labels, its own answers do.
    """
    picked, count = ~labels.asked, before.reached.shape[1]
    confirms = picked & (before.labelled.argmax(axis=1) == labels.classes)
    corrects, answers = picked & ~confirms, before.reached.argmax(axis=1)
    sizes, confirmed = np.bincount(answers, minlength=count), np.bincount(labels.classes[confirms], minlength=count)
    # Someone who confirms other classes, and only corrects this one, has found few right answers in it.
    expected = np.bincount(labels.classes[picked], minlength=count) * confirms.sum() / picked.sum()
    shares = sizes * np.minimum(1, (confirmed + 1) / (expected + 1))
    right = (hyper.picked_odds * corrects.sum() + confirms.sum()) * shares / len(answers)
    each = right / (confirmed + _OWN_ANSWERS)
    of_labels, of_answers = corrects + confirms * each[labels.classes], (_OWN_ANSWERS * each / sizes.clip(1))[answers]
    scale = picked.sum() / (of_labels.sum() + of_answers.sum())
    return scale * of_labels, scale * of_answers


def _averaged(
    before: Belief, labels: Labels, used: np.ndarray, weights: tuple[np.ndarray, np.ndarray], hyper: Hyperparameters
) -> Belief:
    """`weights` say how much each label, and each of the model's own answers, counts in judging a hypothesis."""
    beliefs, answers, (of_labels, of_answers) = list(_hypotheses(before, labels, used)), before.reached, weights
    evidence = np.array([of_labels @ _log_likelihoods(each.held_out, labels.classes, hyper) for each in beliefs])
    if of_answers.any():
        evidence += [of_answers @ _log_likelihoods(each.reached, answers.argmax(axis=1), hyper) for each in beliefs]
    evidence[0] += np.log(hyper.cautious_odds * (len(beliefs) - 1))
    chances = softmax(evidence).astype(np.float32)
    trust, reached, labelled, held_out = (np.tensordot(chances, part, 1) for part in zip(*beliefs, strict=True))
    return Belief(float(trust), reached, labelled, held_out)


def teach(reached: np.ndarray, labelled: np.ndarray, labels: Labels, hyper: Hyperparameters) -> Belief:
    """The belief after the labels, from the scores without them of the `reached` and the `labelled` images.

    The labels that were asked for come first, since only they can tell how far the model deserves trust.
    """
    belief = Belief(1.0, reached, labelled, labelled)
    if labels.asked.any():
        # The first questions are about the most doubtful images, and a mistake or two there must not condemn the model.
        own_answers = np.full(len(reached), max(0, hyper.fewest_judges - labels.asked.sum()) / len(reached))
        belief = _averaged(belief, labels, labels.asked, (labels.asked, own_answers), hyper)
    if not labels.asked.all():
        of_asked = belief.held_out
        belief = _averaged(belief, labels, np.ones_like(labels.asked), _as_if_random(belief, labels, hyper), hyper)
        belief.held_out[labels.asked] = of_asked[labels.asked]
    return belief


def likelier_labels(held_out: np.ndarray, labels: Labels, hyper: Hyperparameters) -> np.ndarray:
    """Each labelled image's likeliest class, given the other labels and its own, which may be a slip."""
    count, picked = held_out.shape[1], ~labels.asked
    own = np.where(labels.classes[:, None] == np.arange(count), 1, hyper.label_error / max(1, count - 1))
    likeliest = (_HELD_OUT_SCALE * held_out + np.log(own)).argmax(axis=1)
    # Someone who picks mostly mistakes contradicts the model on purpose.
    are_corrections = 2 * np.sum(picked & (held_out.argmax(axis=1) != labels.classes)) > picked.sum()
    return np.where(picked & are_corrections, labels.classes, likeliest)
