"""Fills the templates of the pages and of the model card. Whatever comes from the user stays text."""

import functools
import re
from typing import Any

import jinja2


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.0f} kB"


def _as_markdown(value: Any) -> str:
    """On one line, with a backslash before all that could start markup. An underscore within a word cannot."""
    return re.sub(
        r"[\\`*\[\]<>|&~#$@]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split())
    )


@functools.cache
def _environment(markdown: bool) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, "") for name in ("da_keras.evaluation", "da_keras")])
    escaping: dict[str, Any] = {"finalize": _as_markdown} if markdown else {"autoescape": True}
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **escaping)
    environment.filters["percent"] = lambda value, digits=1: "" if value is None else f"{value:.{digits}f}%"
    environment.filters["milliseconds"] = lambda value: "" if value is None else f"{value:.1f} ms"
    environment.filters["size"] = _size
    return environment


def fill(template: str, **values: Any) -> str:
    page = _environment(template.endswith(".md")).get_template(template).render(**values)
    return page.encode(errors="replace").decode()  # File names need not be UTF-8.
