"""Fills the pages' templates. Whatever comes from the user stays text."""

from typing import Any

import jinja2


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.0f} kB"


def fill(template: str, **values: Any) -> str:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(name, "") for name in ("da_keras.evaluation", "da_keras")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda value, digits=1: "" if value is None else f"{value:.{digits}f}%"
    environment.filters["size"] = _size
    page = environment.get_template(template).render(**values)
    return page.encode(errors="replace").decode()  # File names need not be UTF-8.
