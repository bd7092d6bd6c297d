"""Every tuned number of the default. `docs/auto.md` gives each its symbol, and `benchmarks.auto` varies them."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """One set serves every data set.

    Attributes:
        shrinkage: added to the source's covariance, whose trace is 1.
        name_weight: of class names that label the source perfectly, against the source's own discriminant.
        offset_weight: how many images' worth of evidence set a camera's offset against its prior.
        prior_weight: of a reading's class prior, against the camera's own class shares.
        dominant_share: of the class that a reading supposes to dominate.
        dominant_odds: that some class dominates, before the target is seen.
        single_odds: that a camera shows one class alone; and, if it does, that an image is of another after all.
        evidence_weight: how many independent images a camera counts for when readings are compared.
        noise_floor: the least variance of a class score, as a share of the squared gain.
        neighbours: of each image in the graph.
        graph_weight: of the neighbours' classes, against an image's own score.
        shift_weight: likewise of the target's own discriminant.
        shift_shrinkage: added to the target's covariance, whose trace is 1.
        smoothing: the neighbours' share in the point by which labels reach an image.
        label_scale: turns the scores that labels give into logits.
        label_error: the share of labels that are slips.
        novelty_bar: the cosine to its class's core under which an image is likelier of a new class.
        novelty_width: the change of that cosine which changes the odds by a factor of e.
        least_resemblance: of the target's classes to the source's, at which that bar has fallen to 0.
        outlier_ratio: of squared distances, at which an image is a blank or lies far from the others.
    """

    shrinkage: float = 0.0017
    name_weight: float = 0.6
    offset_weight: float = 120.0
    prior_weight: float = 1.0
    dominant_share: float = 0.8
    dominant_odds: float = 0.2
    single_odds: float = 0.04
    evidence_weight: float = 25.0
    noise_floor: float = 0.04
    neighbours: int = 10
    graph_weight: float = 0.2
    shift_weight: float = 0.5
    shift_shrinkage: float = 0.004
    smoothing: float = 0.6
    label_scale: float = 6.0
    label_error: float = 0.05
    novelty_bar: float = 0.35
    novelty_width: float = 0.06
    least_resemblance: float = 0.16
    outlier_ratio: float = 3.0


DEFAULTS = Hyperparameters()
