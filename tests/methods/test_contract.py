"""Every method learns an easy task, and its classifier saves, reloads and exports."""

import numpy as np
import pytest

import da_keras
from da_keras import UserError
from da_keras.methods import METHODS
from da_keras.runs.config import Config
from da_keras.runs.plan import Plan
from tests import helpers


@pytest.mark.parametrize("method", METHODS)
def test_contract(method, domains, tmp_path):
    # The heads of these differ from the plain one, which the backbones' contract exports.
    export = "saved_model,onnx" if method in ("dah", "tca") else ""
    settings = {"method": method, "finetune": METHODS[method].finetune or False, "steps": 60, "export": export}
    target = helpers.draw_domain(tmp_path / "target", seed=2)
    metrics = da_keras.adapt(domains[0], target, tmp_path / "run", **{**helpers.TINY, **settings})
    assert metrics["target_accuracy"] > 90
    green = np.full((1, 20, 20, 3), (50, 200, 50), np.uint8)
    assert np.argmax(da_keras.load_classifier(tmp_path / "run").model(green)) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "drcn"}, "needs --finetune"),
        ({"method": "tca", "finetune": True}, "cannot --finetune"),
        ({"backbone": "vgg16", "image_size": 128}, "needs --image_size=224"),
        ({"image_size": 100}, "in steps of 14"),
    ],
)
def test_impossible_settings(settings, message):
    with pytest.raises(UserError, match=message):
        Plan.of(Config(**settings))
