"""The two domains in a common low-dimensional space, and the target's graph of neighbours."""

import dataclasses
import functools

import numpy as np
import scipy.sparse
import scipy.special
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

# Rows are in the order of their content's hash, so a domain's first rows are a random sample of it.
MAX_TARGET_ROWS = 20_000
_ROWS_FOR_AXES = 4000
_ROWS_FOR_PAIRS = 300
_DIMENSIONS = 256
_LEAST_SPREAD = 0.05
_NEIGHBOURS = 15
_BLOCK = 512


def unit(x: np.ndarray) -> np.ndarray:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-9)


def class_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max() + 1, x.shape[1]), np.float32)
    for i in range(0, len(x), _BLOCK):
        np.add.at(sums, labels[i : i + _BLOCK], x[i : i + _BLOCK])
    return sums / np.bincount(labels).astype(np.float32)[:, None]


def nearest(queries: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `count` largest inner products and their rows. A row is never its own neighbour."""
    values, rows = [], []
    for start in range(0, len(queries), _BLOCK):
        products = queries[start : start + _BLOCK] @ keys.T
        if queries is keys:
            np.fill_diagonal(products[:, start:], -2)
        rows.append(np.argpartition(products, -count, axis=1)[:, -count:].copy())
        values.append(np.take_along_axis(products, rows[-1], axis=1))
    return np.concatenate(values), np.concatenate(rows)


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Unit vectors for both domains, and source-only's logits for the target's."""

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(
        cls, source: np.ndarray, labels: np.ndarray, target: np.ndarray, logits: np.ndarray, whitening: float = 0.4
    ) -> "Geometry":
        """Projects on the principal axes, each divided by its spread to the power `whitening`.

        The weaker axes are those that part similar classes, and full whitening would drown them in noise.
        """
        samples = source[:_ROWS_FOR_AXES], target[:_ROWS_FOR_AXES]
        centre = (samples[0].mean(axis=0) + samples[1].mean(axis=0)) / 2
        both = np.concatenate(samples) - centre
        _, spreads, rows = randomized_svd(both, min(_DIMENSIONS, *both.shape), n_iter=2, random_state=0)
        axes = rows.T * np.maximum(spreads / (spreads[0] or 1), _LEAST_SPREAD) ** -whitening

        def project(x: np.ndarray) -> np.ndarray:
            return np.concatenate([unit((x[i : i + _BLOCK] - centre) @ axes) for i in range(0, len(x), _BLOCK)])

        return cls(project(source), labels, project(target[:MAX_TARGET_ROWS]), logits[:MAX_TARGET_ROWS])

    @functools.cached_property
    def means(self) -> np.ndarray:
        """Of the source's classes."""
        return class_means(self.source, self.labels)

    def offset(self, shares: np.ndarray) -> np.ndarray:
        """How far the target lies from a source that has these class shares."""
        return self.target.mean(axis=0) - shares.astype(np.float32) @ self.means

    def aligned(self, shares: np.ndarray) -> np.ndarray:
        """The target's directions from the middle of the classes, without that offset."""
        return unit(self.target - self.offset(shares) - self.means.mean(axis=0))

    def cosines(self, labels: np.ndarray) -> np.ndarray:
        """`[images, classes]` between the source's class means and a target that has these labels' shares."""
        shares = np.bincount(labels, minlength=len(self.means)) / len(labels)
        return self.aligned(shares) @ unit(self.means - self.means.mean(axis=0)).T

    def correlation(self, labels: np.ndarray) -> float:
        """Between how the target's images vary and how the source's means of their labels do. Offsets do not count."""
        images, means = (x - x.mean(axis=0) for x in (self.target, self.means[labels]))
        return float(unit(images.ravel()) @ unit(means.ravel()))

    def _same_class_chance(self, similarities: np.ndarray) -> np.ndarray:
        """How often two source images that are this alike have one class."""
        points, labels = unit(self.source[:_ROWS_FOR_PAIRS] - self.means.mean(axis=0)), self.labels[:_ROWS_FOR_PAIRS]
        a, b = np.triu_indices(len(points), 1)
        same = labels[a] == labels[b]
        if same.all() or not same.any():
            return np.zeros_like(similarities)
        model = LogisticRegression(C=100).fit((points @ points.T)[a, b][:, None], same)
        return model.predict_proba(similarities.reshape(-1, 1))[:, 1].reshape(similarities.shape)

    @functools.cached_property
    def graph(self) -> scipy.sparse.csr_array:
        """Links between mutual neighbours. In a small target most neighbours are of other classes, and weigh little."""
        size = len(self.target)
        if size < 2:
            return scipy.sparse.csr_array((size, size), dtype=np.float32)
        points = self.aligned(scipy.special.softmax(self.logits / 2, axis=1).mean(axis=0))
        similarities, rows = nearest(points, points, min(_NEIGHBOURS, size - 1))
        weights = np.square(self._same_class_chance(similarities)).astype(np.float32)
        links = scipy.sparse.csr_array(
            (weights.ravel(), rows.ravel(), rows.shape[1] * np.arange(size + 1)), (size, size)
        )
        return links.minimum(links.T)

    @functools.cached_property
    def agreeing_graph(self) -> scipy.sparse.csr_array:
        """`graph` with each link weakened by how much source-only's predictions differ at its ends.

        In an unfamiliar style all images look alike, and smoothing over the plain graph would merge whole classes.
        """
        links, roots = self.graph.tocoo(), np.sqrt(scipy.special.softmax(self.logits / 2, axis=1))
        blocks = (slice(i, i + _BLOCK) for i in range(0, links.nnz + 1, _BLOCK))
        overlap = np.concatenate([(roots[links.row[b]] * roots[links.col[b]]).sum(axis=1) for b in blocks])
        return scipy.sparse.csr_array((links.data * overlap**4, links.coords), links.shape)
