"""Finds the paper's three data sets in a local folder or archive, or downloads them."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from da_keras import files
from da_keras.data.downloads import DownloadError, download, unpack
from da_keras.data.entry import Entry
from da_keras.data.names import name_key
from da_keras.data.readers import folders, layouts
from da_keras.errors import UserError

_ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar")
_SEARCH_DEPTH = 4
_DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A data set.

    Attributes:
        domains: each domain with the names that its folder goes by.
        classes: how many there are, which tells Office-31's `amazon` from Office-Caltech's.
        url, archive: where to download it, and the file's name.
        checksum: of the archive, where it is published.
        image_hashes: otherwise each domain's `images_hash`, since GitHub does not keep its archives' bytes stable.
    """

    credit: str
    domains: Mapping[str, tuple[str, ...]]
    classes: int
    url: str
    archive: str
    checksum: str | None = None
    image_hashes: Mapping[str, str] = dataclasses.field(default_factory=dict)


BENCHMARKS = {
    "office31": Benchmark(
        "Office-31: Saenko, Kulis, Fritz and Darrell, ECCV 2010.",
        {name: (name,) for name in ("amazon", "dslr", "webcam")},
        31,
        "https://github.com/syorami/DDC-transfer-learning/archive/9090f7fd.zip",
        "office31.zip",
        image_hashes={
            "amazon": "3349f84383a4d0d0f3629e7b0ed96f7c853480e94588f1ee1f9d29b0ef166b57",
            "dslr": "5d905e844f7335ca1cd077cd1393bd666e56c949b40a0476142bcf749d3e76a2",
            "webcam": "1e8640d7fd545da6aaced3bbde464a33c4baf409ccae8b02b2b2e34368ec7b66",
        },
    ),
    "office_caltech10": Benchmark(
        "Office-Caltech: Gong, Shi, Sha and Grauman, CVPR 2012. Caltech-256: Griffin, Holub and Perona.",
        {"amazon": ("amazon",), "caltech": ("caltech", "caltech10"), "dslr": ("dslr",), "webcam": ("webcam",)},
        10,
        "https://github.com/LeoGautheron/OfficeCaltechDomainAdaptation/archive/0bcf6839.zip",
        "office_caltech10.zip",
        image_hashes={
            "amazon": "6463c04d1448fc6aef3355b191473cf0a69313fe319305983b1d194632e44336",
            "caltech": "1f85d7d2a6b7f29fa4e70fb728ee3123a3eec8846635e54b1594e9ef4d7705a1",
            "dslr": "4dd4662fde102aeb6c9582c115220336f7432ae6aba615bdf3e3e6adb68b97a6",
            "webcam": "3d92e708845afa0df15569e0ba51d37adc32a6c8607cce9a089edfaf5b312b74",
        },
    ),
    "office_home": Benchmark(
        "Office-Home: Venkateswara, Eusebio, Chakraborty and Panchanathan, CVPR 2017. Non-commercial use only.",
        {"art": ("art",), "clipart": ("clipart",), "product": ("product",), "real_world": ("realworld",)},
        65,
        _DRIVE + "0B81rNlvomiwed0V1YUxQdC1uOTg&resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw",
        "OfficeHomeDataset_10072016.zip",
        "md5:b1c14819770c4448fd5b6d931031c91c",
    ),
}


def images_hash(entries: list[Entry]) -> str:
    """Covers every image's bytes and class."""
    return files.fingerprint(sorted((entry.label, files.sha256(entry.path)) for entry in entries))


def _domain_folders(root: Path, names: tuple[str, ...], depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    for child in sorted(root.iterdir()):
        if os.path.isdir(child) and not child.name.startswith((".", "__MACOSX")):
            if name_key(child.name) in names:
                yield child
            elif depth > 1:
                yield from _domain_folders(child, names, depth - 1)


def _read_under(root: Path, benchmark: Benchmark, domain: str) -> list[Entry]:
    """The domain's images, or none. Another benchmark's folder of the same name is passed over."""
    others = {other.classes for other in BENCHMARKS.values()} - {benchmark.classes}
    found = []
    for folder in _domain_folders(root, benchmark.domains[domain]):
        if images := folders.find_images(folder):
            entries = [entry for entry in layouts.label_by_class_folder(folder, images, True) if entry.label]
            found.append((len({entry.label for entry in entries}), entries))
    usable = [(count != benchmark.classes, entries) for count, entries in found if count > 1 and count not in others]
    return min(usable, key=lambda pair: pair[0])[1] if usable else []


def _unpacked(archive: Path, downloads: Path) -> Path:
    return unpack(archive, downloads / "unpacked" / files.sha256(archive)[:24])


def _local_roots(local: Path, downloads: Path) -> Iterator[Path]:
    if local.is_dir():
        yield local
    archives = sorted(p for p in local.iterdir() if p.name.endswith(_ARCHIVE_SUFFIXES)) if local.is_dir() else [local]
    for archive in archives:
        if not archive.name.startswith("."):
            yield _unpacked(archive, downloads)


def read_domain(name: str, domain: str, local: Path | None, downloads: Path) -> list[Entry]:
    """A domain's labelled images: from `local`, a folder or an archive, if it is given, or else downloaded."""
    benchmark = BENCHMARKS[name]
    advice = (
        f"Fetch {benchmark.url} elsewhere, put it or the unpacked data set in a folder, and pass --data_dir=<folder>."
    )
    try:
        if local:
            for root in _local_roots(local, downloads):
                if entries := _read_under(root, benchmark, domain):
                    return entries
            raise UserError(f"{local} has no folder or archive with the {domain} images of {name}. {advice}")
        archive = download(benchmark.url, downloads / benchmark.archive, benchmark.checksum)
        try:
            root = _unpacked(archive, downloads)
            entries = _read_under(root, benchmark, domain)
            if not entries or (benchmark.image_hashes and images_hash(entries) != benchmark.image_hashes[domain]):
                files.remove(root)
                raise DownloadError(f"{benchmark.url} gave other images than expected")
        except DownloadError:
            archive.unlink(missing_ok=True)  # So that the next attempt downloads it again.
            raise
        return entries
    except DownloadError as error:
        raise UserError(f"Cannot get {name}: {error}. {advice}") from error
