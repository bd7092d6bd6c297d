import json
import shutil
import zipfile

import numpy as np
import pytest

from da_keras import UserError, load_classifier
from tests import helpers, pictures

STORED = helpers.ROOT / "tests/stored/format1.keras"


def test_a_model_of_format_1_still_gives_its_answers():
    classifier = load_classifier(STORED)
    assert classifier.class_names == list(helpers.CLASSES)
    np.testing.assert_allclose(classifier.model(pictures.RGB[None])[0], [0.55037, 0.28007, 0.16955], atol=1e-4)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(shutil.copy(STORED, tmp_path), "a") as archive:
        archive.writestr("da_keras.json", json.dumps({"format_version": 999}))
    with pytest.raises(UserError, match="newer da_keras"):
        load_classifier(tmp_path / STORED.name)
