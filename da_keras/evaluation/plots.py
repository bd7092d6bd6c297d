"""The points of the report's plots, which its template draws."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from da_keras.data.sampling import sample
from da_keras.fitted import Histories, Outcome

_POINTS_PER_DOMAIN = 150
_CURVE_POINTS = 60


def _scaled(points: np.ndarray) -> list[list[float]]:
    """Each axis from 0 to 100."""
    return np.round(100 * (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12), 1).tolist()


def _t_sne(points: np.ndarray, seed: int) -> list[list[float]]:
    from sklearn.manifold import TSNE

    layout = TSNE(perplexity=min(20, (len(points) - 1) / 3), max_iter=350, random_state=seed).fit_transform(points)
    return _scaled(layout.astype(float))


def domains(
    outcome: Outcome, fc7: Callable[[np.ndarray], np.ndarray] | None, earlier: Mapping[str, Any] | None, seed: int
) -> dict[str, Any] | None:
    """t-SNE of some rows of each domain, the source's first: as the trunk gives them, and after adapting.

    That is at `fc7` if it is given, and else in the posterior's embedding. Labels move neither, so the layouts in
    `earlier` usually serve again.
    """
    seen, posterior = outcome.seen, outcome.posterior
    target = sample(len(seen.target), _POINTS_PER_DOMAIN, seed)
    answers, classed = outcome.probabilities[target].argmax(axis=1), np.flatnonzero(seen.labels >= 0)
    source = classed[sample(len(classed), _POINTS_PER_DOMAIN, seed)]
    features = np.concatenate([seen.source[source], seen.target[target]])
    views = {"From the network": (features[:, : seen.widths[0]], seen.labels[source])}
    if fc7:
        views["After adapting, at fc7"] = fc7(features), seen.labels[source]
    else:
        some = sample(len(posterior.source), _POINTS_PER_DOMAIN, seed)
        views["After adapting"] = np.vstack([posterior.source[some], posterior.target[target]]), posterior.labels[some]
    layouts = {panel["hash"]: panel["points"] for panel in (earlier or {}).values()}

    def panel(points: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        key = hashlib.sha256(points.tobytes()).hexdigest()
        layout = layouts.get(key) or _t_sne(points, seed)
        return {"hash": key, "points": layout, "sources": len(labels), "classes": [*labels.tolist(), *answers.tolist()]}

    return {title: panel(*view) for title, view in views.items() if min(view[0].shape) > 4 and view[0].std(0).any()}


def curves(histories: Histories) -> dict[str, Any] | None:
    """The last stage's logged values, as means over short runs of steps."""

    def curve(values: np.ndarray) -> dict[str, Any]:
        means = np.array([part.mean() for part in np.array_split(values, min(_CURVE_POINTS, len(values)))], float)
        points = _scaled(np.column_stack([np.arange(len(means)), means]))
        return {"points": points, "first": means[0], "last": means[-1], "steps": len(values)}

    for stage, history in reversed(histories.items()):
        if terms := {name: curve(values) for name, values in history.items() if len(values)}:
            return {"stage": stage, "terms": terms}
    return None
