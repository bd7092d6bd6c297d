"""Groups near copies, such as bursts and video frames, into scenes.

A scene is a largest cluster of the features' average-linkage tree that passes three tests. Each lets through some
look-alikes that another stops.

1. It stands apart: the next cluster is `_GAP` times as far as its own halves are from each other.
2. It is small: those halves are no further apart than a shaken camera moves an image in this trunk's features.
3. Its pictures show the same things in about the same places.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from da_keras.data.entry import Entry
from da_keras.data.sampling import sample

_GAP = 1.5
# A shaken camera: the largest shift as a share of the side, and the largest relative change of exposure.
_SHAKE = 0.08
# In grey levels.
_NOISE = 4.0
_MIN_CORRELATION = 0.5

# These bound the work.
_PROBES = 8
_THUMBNAIL = 32
_SKETCH = 1024
_BLOCK = 2000

Read = Callable[[Sequence[Entry]], np.ndarray]


def _sketcher(features: np.ndarray, widths: Sequence[int], seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives each layer the same variance, and keeps distances in `_SKETCH` columns (a count sketch)."""
    some = np.asarray(features[sample(len(features), _BLOCK, seed)], np.float32)
    mean, spread = some.mean(axis=0), np.add.reduceat(some.var(axis=0), np.cumsum([0, *widths[:-1]])) ** 0.5
    weights = np.random.default_rng(seed).choice((-1, 1), len(mean)) / np.repeat(np.where(spread, spread, 1), widths)

    def sketch(rows: np.ndarray) -> np.ndarray:
        points = np.zeros((len(rows), min(_SKETCH, len(mean))), np.float32)
        for start in range(0, len(mean), _SKETCH):
            part = slice(start, start + _SKETCH)
            points[:, : len(mean[part])] += (rows[:, part] - mean[part]) * weights[part].astype(np.float32)
        return points

    return sketch


def _shaken(entry: Entry, rng: np.random.Generator) -> Entry:
    pixels = entry.pixels(_THUMBNAIL)
    rows, columns = (int(_SHAKE * side) for side in pixels.shape[:2])
    pixels = pixels[rows:, : pixels.shape[1] - columns] * (1 + _SHAKE * rng.choice((-1, 1)))
    noisy = pixels + rng.normal(0, _NOISE, pixels.shape)
    return Entry.of_pixels(f"a shaken copy of {entry.name}", noisy.clip(0, 255).astype(np.uint8))


def _thumbnail(entry: Entry) -> np.ndarray:
    grey = Image.fromarray(entry.pixels(_THUMBNAIL)).convert("F")
    return np.asarray(grey.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Of two thumbnails at their best shift. Two that vary by under a grey level agree."""
    margin = round(_SHAKE * _THUMBNAIL)
    inner = a[margin:-margin, margin:-margin]
    shifted = np.lib.stride_tricks.sliding_window_view(b, inner.shape).reshape(-1, inner.size)
    covariances = shifted @ (inner - inner.mean()).ravel() / inner.size
    return float(np.max((covariances + 1) / np.sqrt((inner.var() + 1) * (shifted.var(axis=1) + 1))))


def _blocks(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves the rows along a direction of large variance, until each part is small enough for all its pairs."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    some = points[rng.choice(rows, _BLOCK // 8)]
    some -= some.mean(axis=0)
    direction = some.T @ (some @ some[0])
    for half in np.array_split(rows[np.argsort(points[rows] @ direction, kind="stable")], 2):
        yield from _blocks(points, half, rng)


def _clusters(points: np.ndarray, accept: Callable[[list[int], float], bool]) -> Iterator[list[int]]:
    """The largest clusters that stand apart, of those that `accept(members, height)`."""
    if len(points) < 2:
        return
    centred = (points - points.mean(axis=0)).astype(np.float64)
    gram = centred @ centred.T
    squares = squareform(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, checks=False)
    pending = [(hierarchy.to_tree(hierarchy.linkage(np.sqrt(squares.clip(0)), "average")), np.inf)]
    while pending:
        node, outside = pending.pop()
        if node.is_leaf():
            continue
        if _GAP * node.dist <= outside and accept(members := node.pre_order(), node.dist):
            yield members
        else:
            pending += [(node.left, node.dist), (node.right, node.dist)]


def group(
    features: np.ndarray, widths: Sequence[int], images: Sequence[Entry], read: Read, seed: int = 0
) -> np.ndarray:
    """A scene for each row, numbered from 0 in the order of their first rows.

    Args:
        features: `[N, sum(widths)]`, a trunk's layers end to end.
        images: the checked images of the first rows: of all, if they are at hand. Only a few are decoded.
        read: the same trunk's features of other images. It is called at most once, with at most `_PROBES`.
    """
    if len(features) < 2 or not len(images):
        return np.arange(len(features))
    rng, sketch = np.random.default_rng(seed), _sketcher(features, widths, seed)
    points = sketch(features)
    thumbnail = functools.cache(lambda row: _thumbnail(images[row]))

    @functools.cache
    def radius() -> float:
        # Going by content, it picks the same images after the others have changed, and so finds them cached.
        rows = sorted(range(len(images)), key=lambda row: images[row].digest)[:_PROBES]
        copies = [_shaken(images[row], np.random.default_rng([seed, i])) for i, row in enumerate(rows)]
        return float(np.median(np.linalg.norm(sketch(read(copies)) - points[rows], axis=1)))

    def is_scene(block: np.ndarray, members: list[int], height: float) -> bool:
        # Members come in the tree's order, so the first and the last are of different halves.
        shown = [row for row in block[members] if row < len(images)]
        others = {shown[len(shown) * third // 3 - 1] for third in (2, 3)} if len(shown) > 1 else ()
        alike = all(_correlation(thumbnail(shown[0]), thumbnail(row)) >= _MIN_CORRELATION for row in others)
        return alike and height <= radius()

    scenes = np.arange(len(features))
    # A scene that a border between blocks has cut is joined in a later round, by its parts' first rows.
    for _ in range(1 if len(features) <= _BLOCK else 3):
        first = np.arange(len(features))
        for block in _blocks(points, np.unique(scenes), rng):
            for members in _clusters(points[block], functools.partial(is_scene, block)):
                first[block[members]] = block[members].min()
        scenes = first[scenes]
    return np.unique(scenes, return_inverse=True)[1]


def copies_of(
    others: np.ndarray, features: np.ndarray, widths: Sequence[int], images: Sequence[Entry], read: Read, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image is a near copy of one that is known only by its row of `others`; and each image's scene."""
    scenes = group(np.concatenate([features, others]), widths, images, read, seed)
    return np.isin(scenes[: len(features)], scenes[len(features) :]), scenes[: len(features)]
