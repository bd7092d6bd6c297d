"""Fetches and reads checkpoints. Neither format can hold code."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from da_keras import files
from da_keras.data.downloads import DownloadError, download
from da_keras.errors import brief


@dataclasses.dataclass(frozen=True)
class HubFile:
    """`model.safetensors` at a commit of a Hugging Face repository, kept in the Hub's own cache."""

    repository: str
    revision: str
    sha256: str

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/model.safetensors"

    def fetch(self, cache: Path) -> Path:
        import huggingface_hub

        for again in (False, True):  # The second round replaces a damaged copy.
            try:
                path = huggingface_hub.hf_hub_download(
                    self.repository, "model.safetensors", revision=self.revision, force_download=again
                )
            except Exception as error:  # The Hub's client passes on the errors of several libraries.
                raise DownloadError(f"{self.url} failed: {brief(error)}") from error
            if files.sha256(Path(path)) == self.sha256:
                return Path(path)
        raise DownloadError(f"{self.url} gave a file with the wrong hash")


@dataclasses.dataclass(frozen=True)
class WebFile:
    url: str
    sha256: str

    def fetch(self, cache: Path) -> Path:
        return download(self.url, cache / "weights" / self.url.rpartition("/")[2], f"sha256:{self.sha256}")


class _Safetensors(Mapping[str, np.ndarray]):
    def __init__(self, path: Path) -> None:
        self._file = safetensors.safe_open(path, "np")
        self._names = set(self._file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name).astype(np.float32, copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_safetensors(path: Path) -> Mapping[str, np.ndarray]:
    """The file's tensors, each read when it is asked for."""
    return _Safetensors(path)


class Recording(dict[str, np.ndarray]):
    """A view of a checkpoint that notes which tensors were taken."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self._state = state
        self.untouched = set(state)

    def __missing__(self, name: str) -> np.ndarray:
        self.untouched.discard(name)
        return self._state[name]
