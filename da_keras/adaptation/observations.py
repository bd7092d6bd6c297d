"""What the model is fitted to."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Observations:
    """Both domains as one trunk sees them. A row of features holds several layers, end to end.

    Attributes:
        source, target: features `[N, sum(widths)]`. The source may have no rows, if there are `names`.
        labels: the source's class indices. `NO_CLASS` marks an example of none of the classes.
        widths: of the layers. The first is the trunk's pooled output.
        classes: how many there are. A class may lack source rows.
        source_domains, target_domains: the collection or camera that each row is from, as small integers.
        scenes: for each target row a number that it shares with its near copies.
        names: the class names' unit embeddings `[classes, widths[0]]`, if the trunk has a text tower.
        blanks: the features of blank frames and noise.
    """

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    widths: tuple[int, ...]
    classes: int
    source_domains: np.ndarray
    target_domains: np.ndarray
    scenes: np.ndarray
    names: np.ndarray | None = None
    blanks: np.ndarray | None = None
