"""What the pipeline takes from an earlier run, and what it returns. Importing this needs no TensorFlow."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from da_keras.adaptation import Decision, Observations, Posterior
from da_keras.data.problem import NO_CLASS, NO_LABEL
from da_keras.data.sampling import sample

if TYPE_CHECKING:
    from da_keras.training.tower import Tower

# By stage and then by loss term, the value at each step.
Histories = dict[str, dict[str, np.ndarray]]

_MOST_REJECTED = 200


@dataclasses.dataclass(frozen=True)
class Examples:
    """What a run knows of its classes, for an update to take as its source.

    Attributes:
        features: `[N, sum(widths)]`, from the run's trunk. A run from class names alone has no rows.
        labels: class indices, or `NO_CLASS` for an example of none of them.
        domains: the collection or camera that each row is from.
        names: the class names' embeddings, if the run had them.
    """

    features: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    names: np.ndarray | None = None

    @classmethod
    def of(cls, seen: Observations, given: np.ndarray, rejected: np.ndarray, seed: int = 0) -> "Examples":
        """The source, the target rows that were `given` a label, and some that the classifier `rejected` as unknown.

        The classes that it gave the other rows are guesses, and are left out.
        """
        labels, rejected = given.copy(), np.flatnonzero(rejected & (given == NO_LABEL))
        labels[rejected[sample(len(rejected), _MOST_REJECTED, seed)]] = NO_CLASS
        rows = np.flatnonzero(labels != NO_LABEL)
        cameras = seen.target_domains[rows] + seen.source_domains.max(initial=-1) + 1
        return cls(
            np.concatenate([seen.source, seen.target[rows]]),
            np.append(seen.labels, labels[rows]).astype(np.int32),
            np.unique(np.append(seen.source_domains, cameras), return_inverse=True)[1],
            seen.names,
        )


@dataclasses.dataclass(frozen=True)
class Parent:
    """The finished run that an update starts from. The update's backbone must give the same features as its trunk.

    Attributes:
        classes: how many it has.
        predict: its classifier after the trunk: from features to probabilities, `unknown` included.
    """

    examples: Examples
    classes: int
    predict: Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Base:
    """All that is learnt without a label of the target. A run stores it, and each round of labels starts from it.

    Attributes:
        seen: both domains through the tower's trunk.
        posterior: fitted to `seen`.
        baseline, baseline_name: the probabilities of the model that the run is compared with, and what that is.
            They have a last column for `unknown` only if that model is a parent which has one.
    """

    tower: "Tower"
    seen: Observations
    posterior: Posterior
    baseline: np.ndarray
    baseline_name: str
    histories: Histories


@dataclasses.dataclass(frozen=True)
class Outcome:
    """All that is known about the target after fitting, as plain values. Its rows are those of `Problem.target`.

    Attributes:
        seen, baseline_name: as in `Base`.
        posterior: conditioned on the labels that teach.
        probabilities: the classifier's.
        unknown: their column for that answer, if it can be given. See `data.unknown`.
        baseline: as in `Base`, with a column of zeros for each class that the labels added.
        adapted: whether the target's images had a part in the classifier's weights.
        temperature: by which the classifier divides its logits.
        before_labels: the classifier's probabilities without the labels that teach, if there are any.
    """

    seen: Observations
    posterior: Posterior
    probabilities: np.ndarray
    unknown: int | None
    baseline: np.ndarray
    baseline_name: str
    adapted: bool
    temperature: float
    histories: Histories
    before_labels: np.ndarray | None = None

    @property
    def scenes(self) -> np.ndarray:
        return self.seen.scenes

    def examples(self, seed: int = 0) -> Examples:
        rejected = (self.probabilities.argmax(axis=1) == self.unknown) & (self.unknown == self.posterior.classes)
        return Examples.of(self.seen, self.posterior.given, rejected, seed)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """`tower` and `decision` make the classifier. The tower's head takes all of its trunk's layers."""

    tower: "Tower"
    decision: Decision
    outcome: Outcome
    base: Base
