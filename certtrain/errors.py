"""The errors that a user can mend. The command line prints these without a traceback."""


class InputError(ValueError):
    """A model, file or setting that cannot be used; the message says what to do."""


class UnsupportedModelError(InputError):
    """A model that computes something outside the supported operations."""
