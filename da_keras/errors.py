"""The one exception that commands show as a message, without a traceback."""


class UserError(ValueError):
    """Something that the user can mend: a flag, a path, a file, a full disk."""
