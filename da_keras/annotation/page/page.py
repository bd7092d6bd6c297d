"""Makes `label.html`, in which a user labels the chosen images and the spot check."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from da_keras import files
from da_keras.data.entry import Entry
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.data.sampling import sample
from da_keras.data.unknown import UNKNOWN
from da_keras.evaluation import templates
from da_keras.evaluation.thumbnails import thumbnail
from da_keras.progress import threaded

MOST_TO_LABEL = 100
_SIDE, _EXAMPLE_SIDE = 320, 96
_EXAMPLES_PER_CLASS, _EXAMPLES_IN_ALL = 3, 300
_SUGGESTIONS = 9

RowNumbers = Sequence[int] | np.ndarray


def choose_examples(problem: Problem, probabilities: np.ndarray, spot_check: RowNumbers) -> dict[int, list[Entry]]:
    """Source images of each class, or else target images: those labelled so, then those most surely of it."""
    source, target = problem.source, problem.target
    answers = np.where(target.labels == NO_LABEL, probabilities.argmax(axis=1), target.labels)
    order = np.lexsort((-probabilities.max(axis=1), target.labels == NO_LABEL))
    order = order[~np.isin(order, spot_check)]

    def of_class(c: int) -> list[Entry]:
        if len(rows := np.flatnonzero(source.labels == c)):
            return [source.images[row] for row in rows[sample(len(rows), _EXAMPLES_PER_CLASS)]]
        return [target.images[row] for row in order[answers[order] == c][:_EXAMPLES_PER_CLASS]]

    return {c: of_class(c) for c in range(len(problem.classes.names))}


def _cell(text: str) -> str:
    """The bytes that `files.write_csv` writes for this text, a character each. A file's name need not be UTF-8."""
    return files.escape_cell(text).encode(errors="surrogateescape").decode("latin-1")


def render(
    problem: Problem,
    names: Sequence[str],
    examples: Mapping[int, Sequence[Entry]],
    to_label: RowNumbers,
    spot_check: RowNumbers,
    suggestions: np.ndarray,
    run_id: str,
) -> str:
    """The page holds nothing that the model thinks of a spot-check image, not even in its source.

    Args:
        names: the classes, without the added column for `unknown`.
        examples: by class index, as from `choose_examples`.
        to_label, spot_check: target rows, the former with the most useful first.
        suggestions: the probabilities of all the target's rows.
        run_id: with the images and classes, it keeps this page's answers apart from others' in the browser.
    """
    images, per_class = problem.target.images, np.clip(_EXAMPLES_IN_ALL // len(names), 1, _EXAMPLES_PER_CLASS)
    hidden = {images[row].digest for row in spot_check}
    chosen = [row for row in to_label if images[row].digest not in hidden][:MOST_TO_LABEL]

    def card(row: int) -> dict[str, Any]:
        entry = images[row]
        shown = {"name": entry.name, "cell": _cell(entry.name), "picture": thumbnail(entry, _SIDE)}
        if entry.digest in hidden:
            return {**shown, "part": "check"}
        return {
            **shown,
            "part": "teach",
            "likely": np.argsort(-suggestions[row], kind="stable")[:_SUGGESTIONS].tolist(),
        }

    def option(c: int) -> dict[str, Any]:
        shown = [entry for entry in examples.get(c, ()) if entry.digest not in hidden][:per_class]
        return {"name": names[c], "cell": _cell(names[c]), "pictures": [thumbnail(e, _EXAMPLE_SIDE) for e in shown]}

    # Rows come in the order of their cameras, and a spot check that is left half done must still be random.
    rows = [*chosen, *np.random.default_rng(0).permutation(np.array(spot_check, int))]
    data = {
        "id": files.fingerprint([run_id, list(names), [images[row].digest for row in rows], len(chosen)])[:16],
        "classes": list(threaded(option, range(len(names)))),
        "unknown": UNKNOWN,
        "images": list(threaded(card, rows)),
    }
    return templates.fill("annotation/page/page.html", data=data)
