"""Of 5% planted wrong labels, the share in as many first suspects. Needs `pip install cleanlab` for the peer.

python -m benchmarks.suspects data/office31/*/images data/aerial/*
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from da_keras.commands import cli
from da_keras.commands.config import Config

SEEDS = range(3)


def by_cleanlab(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every row, the worst first, from the five folds of a logistic regression."""
    from cleanlab.rank import get_label_quality_scores

    probabilities = cross_val_predict(LogisticRegression(C=30, max_iter=200), features, labels, method="predict_proba")
    return np.argsort(get_label_quality_scores(labels, probabilities))


def main(folders: list[str]) -> None:
    cli.start_tensorflow()
    from da_keras.commands.plan import Plan
    from da_keras.commands.suite.tables import markdown
    from da_keras.data import reading, scenes
    from da_keras.evaluation import suspects

    reader, table = Plan.of(config := Config()).reader, []
    for folder in folders:
        source, classes = reading.read_source(folder, config.places)
        images, widths, count = source.labelled, reader.backbone.widths, len(classes.names)
        truth, x = np.array([classes.index[image.label or ""] for image in images]), reader.rows(images, "source")
        groups = scenes.group(x, widths, images, lambda copies: reader.rows(copies, "shaken copies"))
        peers = suspects.embed(x, widths), normalize(x[:, : widths[0]] - x[:, : widths[0]].mean(axis=0))
        shares = []
        for rng in map(np.random.default_rng, SEEDS):
            labels, planted = truth.copy(), rng.choice(len(truth), round(0.05 * len(truth)), replace=False)
            labels[planted] = (truth[planted] + rng.integers(1, count, len(planted))) % count
            ours = np.array([each.row for each in suspects.find(x, widths, labels, groups)])
            orders = ours, *(by_cleanlab(features, labels) for features in peers)
            shares.append([100 * np.isin(planted, order[: len(planted)]).mean() for order in orders])
        unplanted = len(suspects.find(x, widths, truth, groups))
        table.append([folder, str(len(x)), *(f"{share:.1f}" for share in np.mean(shares, axis=0)), str(unplanted)])
    print(
        markdown(["Source", "Images", "Ours", "cleanlab", "cleanlab, pooled output", "Listed with none planted"], table)
    )


if __name__ == "__main__":
    main(sys.argv[1:])
