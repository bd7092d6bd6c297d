"""Checked downloads and safe unpacking."""

import logging
import tarfile
import zipfile
import zlib
from pathlib import Path

import pooch

from da_keras import files
from da_keras.errors import brief
from da_keras.progress import log


class DownloadError(Exception):
    """The message is the cause. Callers add what the user can do about it."""


def download(url: str, path: Path, checksum: str | None) -> Path:
    """Returns `path`, fetching it only if it is absent or damaged. It appears once it has `algorithm:hex`."""
    pooch.get_logger().setLevel(logging.ERROR)
    downloader = pooch.HTTPDownloader(progressbar=log.isEnabledFor(logging.INFO), timeout=60, chunk_size=2**20)
    try:
        return Path(pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader))
    except ValueError as error:
        raise DownloadError(f"{url} gave a file with the wrong hash, perhaps a web page in its place") from error
    except OSError as error:
        raise DownloadError(f"{url} failed: {brief(error)}") from error


def unpack(archive: Path, folder: Path) -> Path:
    """Unpacks a zip or tar file, unless that is done. `folder` appears whole, and nothing is written outside it."""
    if folder.exists():
        return folder
    try:
        with files.atomic(folder) as temporary:
            temporary.mkdir()
            if zipfile.is_zipfile(archive):
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(temporary)
            else:
                with tarfile.open(archive) as tarred:
                    tarred.extractall(temporary, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise DownloadError(f"{archive} is not a whole, safe zip or tar archive ({cause})") from error
    except OSError:
        if not folder.exists():  # Otherwise another process has just unpacked it.
            raise
    return folder
