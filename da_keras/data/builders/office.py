"""Builders of the paper's three benchmarks, with a config per domain. TFDS's `manual_dir` may hold a local copy."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from da_keras.data import benchmarks
from da_keras.data.decode import as_jpeg_or_png
from da_keras.data.entry import Entry

Examples = Iterator[tuple[str, dict[str, Any]]]


def _configs(name: str) -> list[tfds.core.BuilderConfig]:
    return [tfds.core.BuilderConfig(name=domain) for domain in benchmarks.BENCHMARKS[name].domains]


class _Office(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Optional: put the data set's archive or unpacked folder in manual_dir."

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(),
            "file_name": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=benchmarks.BENCHMARKS[self.name].credit,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Examples]:
        try:
            local = Path(dl_manager.manual_dir)
        except AssertionError:  # TFDS's way to say that the folder is absent or empty.
            local = None
        entries = benchmarks.read_domain(self.name, self.builder_config.name, local, Path(dl_manager.download_dir))
        self.info.features["label"].names = sorted({entry.label or "" for entry in entries})
        return {"train": self._generate_examples(entries)}

    def _generate_examples(self, entries: list[Entry]) -> Examples:
        for entry in entries:
            data = as_jpeg_or_png(entry.path)  # TFDS stores no other format.
            yield entry.name, {"image": io.BytesIO(data), "label": entry.label, "file_name": entry.name}


class Office31(_Office):
    name = "office31"
    BUILDER_CONFIGS = _configs(name)


class OfficeHome(_Office):
    name = "office_home"
    BUILDER_CONFIGS = _configs(name)


class OfficeCaltech10(_Office):
    name = "office_caltech10"
    BUILDER_CONFIGS = _configs(name)
