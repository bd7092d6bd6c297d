"""The report's pictures, as data URIs. Users' text stays out of them, since only the browser has the fonts."""

import base64
import io
import math

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from da_keras.data.entry import Entry
from da_keras.training.trainer import History

SOURCE_COLOUR, TARGET_COLOUR = "#2b6cb0", "#dd6b20"
_THUMBNAIL_SIDE = 128
_CURVE_POINTS = 100


def _uri(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _png(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return _uri(buffer, "png")


def thumbnail(entry: Entry) -> str:
    image = Image.fromarray(entry.pixels(_THUMBNAIL_SIDE))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return _uri(buffer, "jpeg")


def _embed(features: np.ndarray) -> np.ndarray:
    if len(features) < 5 or features.shape[1] < 2 or not features.std(axis=0).any():
        return np.random.default_rng(0).normal(size=(len(features), 2))
    reduced = PCA(min(50, *features.shape), random_state=0).fit_transform(features)
    return TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, random_state=0).fit_transform(reduced)


def embeddings(views: dict[str, tuple[np.ndarray, np.ndarray]], sources: int, num_classes: int) -> str:
    """t-SNE of each view's (fc7, classes), whose first `sources` rows are the source's: by domain, and by class."""
    figure = Figure((9.5, 8), layout="constrained")
    # Steps of the golden ratio keep any number of hues apart.
    colours = matplotlib.colormaps["turbo"](np.arange(num_classes) * 0.618034 % 1)
    for column, (title, (features, classes)) in zip(
        figure.subplots(2, len(views), squeeze=False).T, views.items(), strict=True
    ):
        points = _embed(features)
        for name, part, colour, marker in (
            ("source", slice(sources), SOURCE_COLOUR, "o"),
            ("target", slice(sources, None), TARGET_COLOUR, "^"),
        ):
            style = {"s": 14, "alpha": 0.75, "linewidths": 0, "marker": marker}
            column[0].scatter(*points[part].T, color=colour, label=name, **style)
            column[1].scatter(*points[part].T, color=colours[classes[part]], **style)
        for axes, by in zip(column, ("domain", "class"), strict=True):
            axes.set(title=f"{title}, by {by}", xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=2)
    return _png(figure)


def curves(history: History) -> str:
    """A panel per logged value, averaged over short runs of steps."""
    columns = min(4, len(history))
    rows = math.ceil(len(history) / columns)
    figure = Figure((9.5, 2.1 * rows), layout="constrained")
    for i, (name, values) in enumerate(history.items(), start=1):
        chunks = np.array_split(np.arange(len(values)), min(_CURVE_POINTS, len(values)))
        axes = figure.add_subplot(rows, columns, i, title=name, xlabel="step")
        axes.plot([chunk[-1] + 1 for chunk in chunks], [values[chunk].mean() for chunk in chunks], color=SOURCE_COLOUR)
        axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def confusion(counts: np.ndarray) -> str:
    """Each row as shares of its class, with classes by the numbers that the page's table gives them."""
    size = len(counts)
    figure = Figure((7.5, 6.4) if size <= 100 else (9.5, 8.4), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted class (number in the table)", ylabel="true class")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shown = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1), interpolation="nearest")
    ticks = np.arange(0, size, math.ceil(size / 32))
    axes.set_xticks(ticks, map(str, ticks + 1), fontsize=7)
    axes.set_yticks(ticks, map(str, ticks + 1), fontsize=7)
    figure.colorbar(shown, label="share of the true class", shrink=0.7)
    return _png(figure)
