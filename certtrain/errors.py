"""The errors that a user can mend. The command line prints these without a traceback."""


class InputError(ValueError):
    """A model, file or setting that cannot be used; the message says what to do."""


class UnsupportedModelError(InputError):
    """A model that computes something outside the supported operations."""


class FormulaError(InputError):
    """A formula that cannot be read; the message points at the place."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for use inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".:")
