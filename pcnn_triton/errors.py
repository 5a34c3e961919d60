"""The error for problems that the user can fix, which the command line shows as one line."""


class InputError(ValueError):
    """A file, data set, run folder or option that cannot be used. The message names it and the cause."""
