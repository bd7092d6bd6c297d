"""The report's pictures, as data URIs. Users' text stays out of them, since only the browser has the fonts."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from da_keras.evaluation.thumbnails import data_uri

SOURCE_COLOUR, TARGET_COLOUR = "#2b6cb0", "#dd6b20"


def _png(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return data_uri(buffer.getvalue(), "png")


def _embed(features: np.ndarray) -> np.ndarray:
    if len(features) < 5 or features.shape[1] < 2 or not features.std(axis=0).any():
        return np.random.default_rng(0).normal(size=(len(features), 2))
    return TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, random_state=0).fit_transform(features)


def embeddings(panels: Mapping[str, Mapping[str, Any]], sources: int) -> str:
    """t-SNE of each panel's points, of which the first `sources` are the source's: by domain, and by class."""
    figure = Figure((9.5, 8) if len(panels) > 1 else (9.5, 4.4), layout="constrained")
    grid = figure.subplots(*((2, len(panels)) if len(panels) > 1 else (1, 2))).reshape(2, -1)
    for column, (title, panel) in zip(grid.T, panels.items(), strict=True):
        points = _embed(np.array(panel["points"], np.float32))
        # Steps of the golden ratio keep any number of hues apart.
        colours = matplotlib.colormaps["turbo"](np.array(panel["classes"]) * 0.618034 % 1)
        for name, part, colour, marker in (
            ("source", slice(sources), SOURCE_COLOUR, "o"),
            ("target", slice(sources, None), TARGET_COLOUR, "^"),
        ):
            style = {"s": 14, "alpha": 0.75, "linewidths": 0, "marker": marker}
            column[0].scatter(*points[part].T, color=colour, label=name, **style)
            column[1].scatter(*points[part].T, color=colours[part], **style)
        for axes, by in zip(column, ("domain", "class"), strict=True):
            axes.set(title=f"{title}, by {by}", xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=2)
    return _png(figure)


def curves(history: Mapping[str, Sequence[Sequence[float]]]) -> str:
    """A panel for each logged value's pairs of step and value."""
    columns = min(4, len(history))
    rows = math.ceil(len(history) / columns)
    figure = Figure((9.5, 2.1 * rows), layout="constrained")
    for i, (name, values) in enumerate(history.items(), start=1):
        axes = figure.add_subplot(rows, columns, i, title=name, xlabel="step")
        axes.plot(*np.transpose(values), color=SOURCE_COLOUR)
        axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def confusion(cells: Sequence[Sequence[int]], size: int) -> str:
    """Each row as shares of its class, with classes by the numbers that the page's table gives them."""
    counts, (truth, answer, count) = np.zeros((size, size)), np.transpose(cells)
    counts[truth, answer] = count
    figure = Figure((7.5, 6.4) if size <= 100 else (9.5, 8.4), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted class (number in the table)", ylabel="true class")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shown = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1), interpolation="nearest")
    ticks = np.arange(0, size, math.ceil(size / 32))
    axes.set_xticks(ticks, map(str, ticks + 1), fontsize=7)
    axes.set_yticks(ticks, map(str, ticks + 1), fontsize=7)
    figure.colorbar(shown, label="share of the true class", shrink=0.7)
    return _png(figure)
