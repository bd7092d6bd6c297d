"""The one exception that commands show as a message, without a traceback."""

import textwrap
from collections.abc import Collection


class UserError(ValueError):
    """Something that the user can mend: a flag, a path, a file, a full disk."""


def brief(error: BaseException) -> str:
    """A library's message on one short line, to quote in ours."""
    return textwrap.shorten(str(error), 300)


def check_choice(flag: str, value: str, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise UserError(f"--{flag}: {value!r} is not one of {', '.join(allowed)}.")
