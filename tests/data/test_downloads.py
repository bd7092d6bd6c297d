import hashlib
import io
import tarfile
import zipfile

import pytest

from da_keras.data.downloads import DownloadError, download, unpack
from tests import helpers

BODY = b"weights" * 1000
CHECKSUM = "sha256:" + hashlib.sha256(BODY).hexdigest()


@pytest.mark.parametrize(
    "answer", [(b"", 404), (b"<html>Sign in</html>",), (BODY[:100], 200, len(BODY))], ids=["404", "page", "cut"]
)
def test_a_bad_download_leaves_nothing(tmp_path, answer):
    with helpers.serve(lambda handler: helpers.reply(handler, *answer)) as url, pytest.raises(DownloadError, match=url):
        download(url, tmp_path / "file", CHECKSUM)
    assert not list(tmp_path.iterdir())


def test_only_a_missing_or_damaged_file_is_fetched(tmp_path):
    requests = []
    with helpers.serve(lambda handler: (requests.append(1), helpers.reply(handler, BODY))) as url:
        path = download(url, tmp_path / "file", CHECKSUM)
        download(url, path, CHECKSUM)
        assert len(requests) == 1
        path.write_bytes(BODY[:-1])
        assert download(url, path, CHECKSUM).read_bytes() == BODY


def test_archives_cannot_write_outside_their_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    with pytest.raises(DownloadError):
        unpack(tmp_path / "a.tar", tmp_path / "out/tar")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped", "")
    unpack(tmp_path / "a.zip", tmp_path / "out/zip")
    assert list(tmp_path.rglob("escaped")) == [tmp_path / "out/zip/escaped"]
    assert not (tmp_path / "out/tar").exists()
