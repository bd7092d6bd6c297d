"""When two spellings are one name, and when one is a slip for the other."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d+)?|\.\d+)")
_QUOTED = re.compile("=?\"(.*)\"|'(.+)'|\u201c(.+)\u201d|\u2018(.+)\u2019")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
# A hyphen at an end is a sign (-1, A-), and a separator between digits is part of a number (1-2 is not 12).
_SEPARATORS = re.compile(r"(?<=\d)([-_\s]+)(?=\d)|(?<=[^-_\s])[-_\s]+(?=[^-_\s])|\s+")


def tidy(cell: str) -> str:
    """A cell's text without the quotes, padding and invisible characters that came with it."""
    text = cell.translate(_INVISIBLE).replace("\N{NO-BREAK SPACE}", " ").strip()
    quoted = _QUOTED.fullmatch(text)
    return quoted[quoted.lastindex or 0].strip() if quoted else text


def name_key(name: str) -> str:
    """What remains of a name without its case, and the spaces, hyphens and underscores between its words."""
    folded = unicodedata.normalize("NFC", tidy(name).casefold())
    return _SEPARATORS.sub(lambda match: "-" if match[1] else "", folded)


def typed_key(label: str) -> str:
    """A label's key without what typing adds: full-width letters, or a full stop."""
    return name_key(unicodedata.normalize("NFKC", label).removesuffix("."))


def number(name: str) -> Decimal | None:
    """The value of `8`, `08` or `8.0`, which a spreadsheet turns into each other."""
    return Decimal(name.replace(",", ".")) if _NUMBER.fullmatch(name) else None


def words(name: str) -> list[str]:
    """The runs of letters in `seg_train2` or `TrainImages`, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def nearest(name: str, choices: Iterable[str]) -> str:
    keys = {name_key(choice): choice for choice in choices}
    return keys[difflib.get_close_matches(name_key(name[-300:]), keys, 1, 0)[0]]


def is_slip(written: str, meant: str) -> bool:
    """Whether they differ by one letter, two swapped ones, or little in a long name. Another number is no slip."""
    a, b = name_key(written), name_key(meant)
    if re.findall(r"\d+", a) != re.findall(r"\d+", b) or not 3 <= max(len(a), len(b)) <= 2 * min(len(a), len(b)):
        return False
    matcher = difflib.SequenceMatcher(None, a, b)
    shared = sum(block.size for block in matcher.get_matching_blocks())
    return shared >= max(len(a), len(b)) - 1 or matcher.ratio() >= 0.85
