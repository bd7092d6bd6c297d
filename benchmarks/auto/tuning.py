"""How much the defaults owe to the sets that they are scored on."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from benchmarks.auto.case import Pair
from da_keras.adaptation import model
from da_keras.adaptation.hyperparameters import DEFAULTS, Hyperparameters

# Those that decide a class without labels, after the embedding.
_VARIED = (
    "offset_weight prior_weight dominant_odds evidence_weight noise_floor graph_weight shift_weight shift_shrinkage"
)
_DRAWS = 24


def candidates() -> dict[str, Hyperparameters]:
    """The defaults, and random settings in which each number is up to four times smaller or larger."""
    names = _VARIED.split()
    factors = 4 ** np.random.default_rng(0).uniform(-1, 1, (_DRAWS, len(names)))
    drawn = [
        {name: getattr(DEFAULTS, name) * f for name, f in zip(names, row, strict=True)} for row in factors.tolist()
    ]
    return {
        "defaults": DEFAULTS,
        **{f"draw {i}": dataclasses.replace(DEFAULTS, **each) for i, each in enumerate(drawn)},
    }


def scores(pair: Pair) -> dict[str, float]:
    """Each candidate's posterior: on the pair as it is, with one class dominant, and with one rare in the source."""
    whole, label, found = pair.case, pair.config.seed % pair.case.seen.classes, {}
    for kind, case in {"as it is": whole, "dominant": whole.dominant(label), "rare": whole.rare(label)}.items():
        space = model.embed(case.seen, odd := np.zeros(len(case.truth), bool), DEFAULTS, case.seed)
        for name, hyper in candidates().items():
            found[f"{name}, {kind}"] = case.accuracy(
                model.infer(case.seen, space, odd, False, hyper, case.seed).probabilities
            )
    return found


def left_out(means: Mapping[str, Mapping[str, float]], sets: Mapping[str, str]) -> dict[str, dict[str, float]]:
    """Each pair's `scores` under the random candidate that is best on the other data sets, and under the defaults."""
    kinds, names = ("as it is", "dominant", "rare"), list(candidates())[1:]
    found = {}
    for pair, own in means.items():
        others = [each for name, each in means.items() if sets[name] != sets[pair]]
        best = names[
            int(np.argmax([sum(each[f"{name}, {kind}"] for each in others for kind in kinds) for name in names]))
        ]
        found[pair] = {
            f"{title}, {kind}": own[f"{name}, {kind}"]
            for kind in kinds
            for title, name in (("Defaults", "defaults"), ("Left out", best))
        }
    return found
