import dataclasses
import shutil
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

from da_keras import UserError, files
from da_keras.data import benchmarks, builders, reading
from da_keras.data.places import Places
from tests import helpers


@pytest.fixture
def office_home_zip(tmp_path):
    """A small archive with Office-Home's real layout."""
    for i, name in enumerate(("Art", "Clipart", "Product", "Real World")):
        helpers.draw_domain(tmp_path / "in/OfficeHomeDataset_10072016" / name, i, ("Alarm_Clock", "TV"), i + 1)
    return Path(shutil.make_archive(tmp_path / "manual/OfficeHomeDataset_10072016", "zip", tmp_path / "in"))


def test_the_builder_takes_a_local_archive(office_home_zip, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    builder = builders.OfficeHome(config="real_world", data_dir=tmp_path / "tfds")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=office_home_zip.parent))
    assert builder.info.features["label"].names == ["Alarm_Clock", "TV"]
    found = [
        (image.numpy().mean(axis=(0, 1)).argmax(), label)
        for image, label in builder.as_dataset("train", as_supervised=True)
    ]
    assert len(found) == 8
    assert all(colour == label for colour, label in found)


def test_a_download_is_checked_and_a_dead_link_says_what_to_do(office_home_zip, tmp_path, monkeypatch):
    def read(body, status=200, **changes):
        with helpers.serve(lambda handler: helpers.reply(handler, body, status)) as url:
            changed = dataclasses.replace(benchmarks.BENCHMARKS["office_home"], url=url, **changes)
            monkeypatch.setitem(benchmarks.BENCHMARKS, "office_home", changed)
            return benchmarks.read_domain("office_home", "art", None, tmp_path / "downloads")

    data = office_home_zip.read_bytes()
    right = benchmarks.images_hash(benchmarks.read_domain("office_home", "art", tmp_path / "in", tmp_path))
    with pytest.raises(UserError, match=r"404.*Fetch http://127.0.0.1.*--data_dir"):
        read(b"", 404)
    with pytest.raises(UserError, match="wrong hash"):
        read(data)
    with pytest.raises(UserError, match="not a whole, safe"):
        read(b"<html>", checksum=None, image_hashes={"art": right})
    with pytest.raises(UserError, match="other images"):
        read(data, image_hashes={"art": "0"})
    assert len(read(data, checksum=f"sha256:{files.sha256(office_home_zip)}", image_hashes={"art": right})) == 2


@pytest.mark.parametrize(("name", "count"), [("office31", 498), ("office_caltech10", 157)])
def test_real_folders_have_the_pinned_hash(real_data, tmp_path, name, count):
    entries = benchmarks.read_domain(name, "dslr", real_data, tmp_path)
    assert len(entries) == count
    assert benchmarks.images_hash(entries) == benchmarks.BENCHMARKS[name].image_hashes["dslr"]


def test_a_tfds_slice_is_read_and_repaired():
    found, classes = reading.read_source("tfds:handwritten_digits:train[:100]", Places())
    assert (len(found.entries), classes.names) == (100, tuple("0123456789"))
    found.entries[0].path.write_bytes(found.entries[1].path.read_bytes())
    assert reading.read_source("tfds:handwritten_digits:train[:100]", Places())[0].hashes() == found.hashes()


@pytest.mark.parametrize("spec", ["tfds:no_such_set", "tfds:office31/moon", "tfds:handwritten_digits:test", "tfds:"])
def test_a_mistaken_tfds_name_is_a_message(spec):
    with pytest.raises(UserError):
        reading.find(spec, Places())
