"""Other methods that train no network. Each takes unit rows, and returns class probabilities for the target."""

import itertools

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import kneighbors_graph

from benchmarks.histories.pairs import Pair
from benchmarks.histories.runs import Figures, percent
from da_keras.adaptation.geometry import group_means, unit

_ROUNDS = 10
# The authors' code divides the Gaussians' log-likelihood by this.
_TEMPERATURE = 50
# It turns class scores of unit size into logits.
_START_SCALE = 6


def _mixture(target: np.ndarray, start: np.ndarray, anchors: np.ndarray | None) -> np.ndarray:
    """Diagonal Gaussians, a Laplacian term on three neighbours, and a Kullback-Leibler pull toward `start`."""
    graph = kneighbors_graph(target, 3, mode="distance", metric="cosine")
    graph.data = 1 - graph.data
    graph, squares, prior, z = (graph + graph.T) / 6, np.square(target), np.log(start + 1e-12), start

    def scatter(weights: np.ndarray, means: np.ndarray) -> np.ndarray:
        return weights.T @ squares - 2 * means * (weights.T @ target) + weights.sum(axis=0)[:, None] * means**2

    if anchors is None:
        surest = np.argsort(-start, axis=0)[:8]
        means = unit(np.einsum("kc,kcd->cd", np.take_along_axis(start, surest, 0), target[surest]))
        variances = np.full_like(means, 1 / target.shape[1])
    else:
        means, shared = anchors, scatter(start, anchors).sum(axis=0) / len(target)
        variances = np.tile(shared, (len(means), 1))
    for _ in range(_ROUNDS + 1):
        distances = (
            squares @ (1 / variances).T - 2 * target @ (means / variances).T + (means**2 / variances).sum(axis=1)
        )
        likelihood = -(distances + np.log(variances).sum(axis=1)) / 2 / _TEMPERATURE
        for _ in range(5):
            z = softmax(prior + likelihood + graph @ z, axis=1).astype(np.float32)
        means = unit(z.T @ target)
        if anchors is None:
            variances[:] = scatter(z, means).sum(axis=0) / len(target) + 1e-12
        else:
            counts = np.bincount(z.argmax(axis=1), minlength=len(means))[:, None]
            trust = (counts / (counts + 1)).astype(np.float32)
            means = unit(trust * means + (1 - trust) * anchors)
            own = scatter(z, means).clip(0) / (z.sum(axis=0)[:, None] + 1e-12)
            variances = trust * own + (1 - trust) * (shared + (anchors - means) ** 2) + 1e-12
    return z


def transclip(source: np.ndarray, labels: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Zanella, Gérin and Ben Ayed (2024), with `start` in place of the text's predictions."""
    return _mixture(target, start, None)


def stata(source: np.ndarray, labels: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Zanella, Fuchs, De Vleeschouwer and Ben Ayed (2025), anchored on the source's class means."""
    return _mixture(target, start, unit(group_means(source, labels, start.shape[1])))


def self_training(source: np.ndarray, labels: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Class-balanced self-training (Zou et al., 2018): a growing share of each predicted class joins the source."""
    scores = start
    for share in np.linspace(0.2, 1, 5):
        guesses, sureness = scores.argmax(axis=1), np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
        bars = {c: np.quantile(sureness[guesses == c], 1 - share) for c in np.unique(guesses)}
        rows = sureness >= np.array([bars[c] for c in guesses])
        model = RidgeClassifier(0.3).fit(np.concatenate([source, target[rows]]), np.append(labels, guesses[rows]))
        scores = model.decision_function(target)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return scores


PEERS = {"TransCLIP": transclip, "StatA": stata, "Self-training": self_training}


def peers(pair: Pair) -> Figures:
    """Each peer on the pooled output from source-only, and on the default's embedding from its class scores.

    They cannot answer a new image. So they adapt on the new images too, and are scored on those alone.
    """
    run, images, count = pair.run, [*pair.target.old, *pair.target.new], len(pair.target.new)
    seen, predictor, features = run.fitted.outcome.seen, run.fitted.outcome.posterior.predictor, run.features(images)
    source, target = (predictor.embedding(each) for each in (seen.source, features))
    source, target = source - source.mean(axis=0), target - target.mean(axis=0)
    pooled, scores = slice(seen.widths[0]), target[:, : seen.classes]
    inputs = {
        "pooled": (seen.source[:, pooled], features[:, pooled], pair.source_only.probabilities(images)),
        "layers": (
            source[:, seen.classes :],
            target[:, seen.classes :],
            softmax(_START_SCALE * scores / np.square(scores).sum(axis=1).mean() ** 0.5, axis=1),
        ),
    }
    truth, found = run.columns(pair.target.new), {}
    for (name, peer), (kind, (source, target, start)) in itertools.product(PEERS.items(), inputs.items()):
        answers = peer(unit(source), seen.labels, unit(target), start).argmax(axis=1)
        found[f"{name}, {kind}"] = percent(answers[-count:] == truth)
    return found
