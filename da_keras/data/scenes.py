"""Groups near copies, such as bursts and video frames, into scenes.

A scene is a largest cluster of the features' average-linkage tree that passes three tests. Each lets through some
look-alikes that another stops.

1. It stands apart: the next cluster is `_GAP` times as far as its own halves are from each other.
2. Pictures from the two halves share their fine detail.
3. It is small: the halves are no further apart than a shaken camera moves an image in this trunk's features. The
   more of the images it holds, the less there is to stand apart from, so that limit shrinks to a half.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from da_keras.data import fixed_views, registration
from da_keras.data.entry import Entry
from da_keras.data.sampling import sample

_GAP = 1.2
_MIN_AGREEMENT = 0.75
# A shaken camera: its shift as a share of the side and its relative change of exposure; its noise in grey levels.
_SHAKE = 0.1
_NOISE = 6.0

# These bound the work.
_PROBES = 8
_PROBE_SIDE = 1024
_PAIRS = 3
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
    (image := Image.fromarray(entry.pixels(registration.SIDE))).thumbnail((_PROBE_SIDE, _PROBE_SIDE))
    columns, rows = (int(_SHAKE * side) for side in image.size)
    pixels = np.asarray(image)[rows:, : image.width - columns] * (1 + _SHAKE * rng.choice((-1, 1)))
    noisy = pixels + rng.normal(0, _NOISE, pixels.shape)
    return Entry.of_pixels(f"a shaken copy of {entry.name}", noisy.clip(0, 255).astype(np.uint8))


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


def _links(node: hierarchy.ClusterNode, distances: np.ndarray, shown: np.ndarray) -> list[tuple[int, int]]:
    """A few rows of one half, each with its nearest in the other, at the first split of the rows that are `shown`."""
    while not node.is_leaf():
        left, right = ([row for row in half.pre_order() if shown[row]] for half in (node.left, node.right))
        if left and right:
            few, many = sorted((left, right), key=len)
            return [(row, many[distances[row, many].argmin()]) for row in few[:: -(-len(few) // _PAIRS)]]
        node = node.left if left else node.right
    return []


def _clusters(
    points: np.ndarray, rows: np.ndarray, shown: int, agree: Callable[[int, int], float], radius: Callable[[], float]
) -> Iterator[np.ndarray]:
    """The scenes of several images among these rows. Those below `shown` have pictures to `agree`."""
    if len(rows) < 2:
        return
    centred = (points[rows] - points[rows].mean(axis=0)).astype(np.float64)
    gram = centred @ centred.T
    distances = np.sqrt((gram.diagonal()[:, None] + gram.diagonal() - 2 * gram).clip(0))
    pending = [(hierarchy.to_tree(hierarchy.linkage(squareform(distances, checks=False), "average")), np.inf)]
    while pending:
        node, outside = pending.pop()
        if node.is_leaf():
            continue
        if _GAP * node.dist <= outside and (members := rows[node.pre_order()]).min() < shown:
            agreements = [agree(rows[i], rows[j]) for i, j in _links(node, distances, rows < shown)]
            shrink = 1 - node.count / len(rows) / 2
            if np.mean(agreements or 1) >= _MIN_AGREEMENT and node.dist <= shrink * radius():
                yield members
                continue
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
    thumbnail = functools.lru_cache(_BLOCK)(lambda row: registration.thumbnail(images[row].pixels(registration.SIDE)))

    @functools.cache
    def radius() -> float:
        # Going by content, it picks the same images after the others have changed, and so finds them cached.
        rows = sorted(range(len(images)), key=lambda row: images[row].digest)[:_PROBES]
        copies = [_shaken(images[row], np.random.default_rng([seed, i])) for i, row in enumerate(rows)]
        return float(np.median(np.linalg.norm(sketch(read(copies)) - points[rows], axis=1)))

    def agree(a: int, b: int) -> float:
        return registration.agreement(thumbnail(a), thumbnail(b))

    scenes = np.arange(len(features))
    # A scene that a border between blocks has cut is joined in a later round, by its parts' first rows.
    for _ in range(1 if len(features) <= _BLOCK else 3):
        first = np.arange(len(features))
        for block in _blocks(points, np.unique(scenes), rng):
            for members in _clusters(points, block, len(images), agree, radius):
                first[members] = members.min()
        scenes = first[scenes]
    return np.unique(scenes, return_inverse=True)[1]


def copies_of(
    others: np.ndarray,
    features: np.ndarray,
    widths: Sequence[int],
    images: Sequence[Entry],
    read: Read,
    labels: np.ndarray | None = None,
    is_fixed: bool = False,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each image is of the same scene as one that is known only by its row of `others`; and each one's scene.

    Args:
        labels: those of the images, and then of the others. A group that holds two is not one scene.
        is_fixed: whether the camera is known to be fixed. No crowded group is then one scene.
    """
    scenes = group(np.concatenate([features, others]), widths, images, read, seed)
    if is_fixed:
        own = scenes[: len(features)]
        crowded = np.append(scenes[fixed_views.is_crowded(scenes)], own[fixed_views.is_crowded(own)])
        scenes = fixed_views.dissolved(scenes, np.isin(scenes, crowded))
    scenes = fixed_views.split_views(scenes, images, seed)
    scenes = scenes if labels is None else fixed_views.split(scenes, labels)
    return np.isin(scenes[: len(features)], scenes[len(features) :]), scenes[: len(features)]
