"""Fetches and reads checkpoints. Neither format can hold code."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from da_keras import files
from da_keras.data.cache import Cache
from da_keras.data.downloads import DownloadError, download
from da_keras.errors import brief

CHECKPOINT = "model.safetensors"


class MissingFileError(DownloadError):
    """The repository is there, and has no such file."""


def _server() -> str:
    from huggingface_hub import constants

    return constants.ENDPOINT + (" (from HF_ENDPOINT)" if os.environ.get("HF_ENDPOINT") else "")


def _cause(error: BaseException, repository: str, revision: str | None) -> str:
    from huggingface_hub import errors

    # The client wraps most failures in advice to check the connection.
    while isinstance(error, errors.LocalEntryNotFoundError | ValueError) and error.__cause__:
        error = error.__cause__
    server, log_in = _server(), "log in with `hf auth login` or HF_TOKEN"
    causes = {
        errors.HFValidationError: "it is not a folder, nor a repository's name",
        errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE forbids downloads, and the Hub's cache lacks a good copy",
        errors.GatedRepoError: f"{repository} is gated: accept its terms on its page at {server}, and {log_in}",
        errors.RevisionNotFoundError: f"{repository} has no revision {revision} at {server}",
        errors.RepositoryNotFoundError: f"{server} has no {repository}, or it is private and you must {log_in}",
        errors.FileMetadataError: f"{server} answers, but not as the Hugging Face Hub does",
    }
    if known := next((cause for kind, cause in causes.items() if isinstance(error, kind)), None):
        return known
    if isinstance(error, errors.HfHubHTTPError):
        return f"{server} answered with the HTTP status {error.response.status_code}"
    if isinstance(error, OSError) and error.errno:
        return f"the Hub's cache, in HF_HOME, cannot be written ({brief(error)})"
    return f"{server} cannot be reached ({brief(error)})"


def hub_download(repository: str, name: str, revision: str | None, again: bool = False) -> Path:
    """A file in the Hub's cache, fetched if it is not there or with `again`."""
    import huggingface_hub as hub

    try:
        cached = None if again else hub.try_to_load_from_cache(repository, name, revision=revision)
        found = cached or hub.hf_hub_download(repository, name, revision=revision, force_download=again)
    except hub.errors.RemoteEntryNotFoundError:
        found = None
    except Exception as error:  # The Hub's client passes on the errors of several libraries.
        raise DownloadError(_cause(error, repository, revision)) from error
    if not isinstance(found, str):  # The cache also notes which files a repository lacks.
        raise MissingFileError(f"{repository} has no {name} at {_server()}")
    return Path(found)


def _remembered_sha256(path: Path, cache: Path) -> str:
    """Hashing a checkpoint takes seconds, so it is done again only when the file has been touched."""
    status, hashes = path.stat(), Cache(cache, "hashes")
    key = files.fingerprint([str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if not (found := hashes.get(key)):
        hashes.put(key, found := files.sha256(path).encode())
    return found.decode()


@dataclasses.dataclass(frozen=True)
class HubFile:
    """A file at a commit of a Hugging Face repository, kept in the Hub's own cache."""

    repository: str
    revision: str
    sha256: str
    name: str = CHECKPOINT

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name}"

    def fetch(self, cache: Path) -> Path:
        for again in (False, True):  # The second round replaces a damaged copy.
            path = hub_download(self.repository, self.name, self.revision, again)
            if _remembered_sha256(path, cache) == self.sha256:
                return path
        raise DownloadError(f"{_server()} gave a file with the wrong hash for {self.url}")


@dataclasses.dataclass(frozen=True)
class WebFile:
    url: str
    sha256: str

    def fetch(self, cache: Path) -> Path:
        return download(self.url, cache / "weights" / self.url.rpartition("/")[2], f"sha256:{self.sha256}")


@dataclasses.dataclass(frozen=True)
class LocalFile:
    path: Path

    @property
    def url(self) -> str:
        return str(self.path)

    @functools.cached_property
    def sha256(self) -> str:
        return files.sha256(self.path)

    def fetch(self, cache: Path) -> Path:
        return self.path


class _Safetensors(Mapping[str, np.ndarray]):
    """Opens the file anew for each tensor, since the pages read through an open one stay in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with safetensors.safe_open(path, "np") as file:
            self._names = set(file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        with safetensors.safe_open(self._path, "np") as file:
            return file.get_tensor(name).astype(np.float32, copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_safetensors(path: Path) -> Mapping[str, np.ndarray]:
    """The file's tensors, each read when it is asked for."""
    return _Safetensors(path)


def read_rows(path: Path, name: str, rows: Iterable[int]) -> np.ndarray:
    """A few rows of a large table in a safetensors file."""
    with safetensors.safe_open(path, "np") as file:
        table = file.get_slice(name)
        return np.concatenate([table[int(row) : int(row) + 1] for row in rows]).astype(np.float32)


class Recording(Mapping[str, np.ndarray]):
    """A view of a checkpoint that notes which tensors were taken."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self._state = state
        self.untouched = set(state)

    def __getitem__(self, name: str) -> np.ndarray:
        self.untouched.discard(name)
        return self._state[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)
