"""Class names as directions in the space of a backbone's features."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from da_keras import files
from da_keras.backbones import text
from da_keras.backbones.backbone import Backbone
from da_keras.data.cache import Cache
from da_keras.data.downloads import DownloadError
from da_keras.errors import UserError
from da_keras.features import memory
from da_keras.progress import bar, log

PROMPTS = ("this is a photo of {}.", "{}")
_NAMES_AT_ONCE = 16
_BETWEEN_WORDS = re.compile(
    r"(?:[\s_/\\\-\ud800-\udfff]|\.(?!\d))+"  # The point in 1.5 stays.
    r"|(?<=[^\W\dA-Z_][a-z])(?=[A-Z])"  # AnnualCrop, but not iPhone or McIntosh.
    r"|(?<=[A-Z])(?=[A-Z][a-z]{2})"  # USBStick, but not DVDs.
)
_INDEX = re.compile(r"^(?:\d+|n\d{8}) (?=[^\W\d])")


def words(names: Sequence[str]) -> list[str]:
    """Folders' names as the text tower was taught to read: lower case, with spaces between the words.

    A number or WordNet id before the words is dropped, unless only it tells two names apart, as in `10_euro`.
    """
    whole = [_BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFC", name)).strip().lower() for name in names]
    bare = {each: _INDEX.sub("", each) for each in whole}
    counts = collections.Counter(bare.values())
    return [bare[each] if counts[bare[each]] == 1 else each for each in whole]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def _find_tokenizer(backbone: Backbone, tower: text.TextTower) -> Path | None:
    """A user's own checkpoint may come without one. A preset's run must not depend on whether a download worked."""
    beside = Path(backbone.weights).with_name(text.TOKENIZER) if backbone.weights else None
    if beside and beside.is_file():
        return beside
    try:
        return tower.tokenizer.fetch(backbone.cache)
    except DownloadError as error:
        if not beside:
            raise UserError(f"Cannot get the tokenizer of {backbone.name}: {error}.") from error
        log.warning("Class names are not used, since %s. To use them, put that file at %s.", error, beside)
        return None


def embed(backbone: Backbone, names: Sequence[str]) -> np.ndarray | None:
    """Unit rows `[C, D]`, each the mean over `PROMPTS`, or `None` if the backbone has no pretrained text tower."""
    tower = backbone.text_tower
    if not tower or not (tokenizer := _find_tokenizer(backbone, tower)):
        return None
    settings = {**dataclasses.asdict(tower), "tokenizer": files.sha256(tokenizer)}
    cache = Cache(backbone.cache, "names", [backbone.weights_id, settings, PROMPTS])
    texts = words(names)
    stored = {each: cache.get(files.fingerprint(each)) for each in texts}
    found = {each: np.frombuffer(data, "<f4") for each, data in stored.items() if data is not None}
    if missing := [each for each in stored if each not in found]:
        with backbone.loading():
            encoder = text.Encoder(tower, backbone.checkpoint, tokenizer)
            tokens = encoder.tokenize([prompt.format(each) for each in missing for prompt in PROMPTS])
            chunks = np.split(tokens, range(step := _NAMES_AT_ONCE * len(PROMPTS), len(tokens), step))
            groups = (group for chunk in chunks for group in np.split(encoder(chunk), len(chunk) // len(PROMPTS)))
            rows = (_unit(_unit(group).mean(axis=0)).astype("<f4") for group in groups)
            for each, row in zip(missing, bar(rows, "Reading the class names", len(missing), "name"), strict=True):
                found[each] = row
                cache.put(files.fingerprint(each), row.tobytes())
        memory.give_back()
    return np.stack([found[each] for each in texts])
