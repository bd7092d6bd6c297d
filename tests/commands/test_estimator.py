import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import da_keras
from da_keras import AdaptiveClassifier, UserError
from tests import helpers

ESTIMATOR = AdaptiveClassifier(
    backbone="small_cnn", finetune=False, settings={"image_size": 16, "steps": 60, "batch_size": 8}
)


def test_it_gives_the_commands_results(domains, tmp_path):
    da_keras.adapt(*domains, tmp_path, **helpers.FROZEN)
    source, target = (sorted(domain.glob("*/*")) for domain in domains)
    model = clone(ESTIMATOR).fit(source, [path.parent.name for path in source], target)
    rows = [helpers.predictions(tmp_path)[str(path.relative_to(domains[1]))] for path in target]
    assert list(model.predict(target)) == [row["label"] for row in rows]
    pictures = [Image.open(path) for path in target]
    np.testing.assert_allclose(
        model.predict_proba(pictures).max(axis=1), [float(r["confidence"]) for r in rows], atol=1e-4
    )


def test_arrays_and_numbered_classes():
    y = np.array([2, 10, 7] * 20)
    colours = np.eye(3)[np.arange(60) % 3, None, None]
    X = (np.random.default_rng(0).integers(0, 100, (60, 16, 16, 3)) + 150 * colours).astype("uint8")
    model = clone(ESTIMATOR).fit(X, np.where(np.arange(60) < 30, y, -1))
    assert list(model.classes_) == [2, 7, 10, -1]
    assert model.score(X[30:], y[30:]) == 1
    with pytest.raises(UserError, match="target has no images"):
        clone(ESTIMATOR).fit(X, y)
    with pytest.raises(NotFittedError):
        ESTIMATOR.predict(X)
