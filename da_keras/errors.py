"""The one exception that commands show as a message, without a traceback."""

import textwrap


class UserError(ValueError):
    """Something that the user can mend: a flag, a path, a file, a full disk."""


def brief(error: BaseException) -> str:
    """A library's message on one short line, to quote in ours."""
    return textwrap.shorten(str(error), 300)
