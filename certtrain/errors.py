"""The errors that a user can mend. The command line prints these without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A model, file or setting that cannot be used; the message says what to do."""


class UnsupportedModelError(InputError):
    """A model that computes something outside the supported operations."""


class FormulaError(InputError):
    """A formula that cannot be read; the message points at the place."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for use inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".:")


def did_you_mean(given: object, choices: Iterable[str], form: str = "{}") -> str:
    """A sentence to append, or nothing. Of a dotted choice, only the last part is compared."""
    word = str(given).lower().replace("-", "_")
    ends = {choice: choice.rpartition(".")[2] for choice in sorted(choices)}
    nearest = get_close_matches(word, ends.values(), n=1, cutoff=0.75)
    found = [
        choice
        for choice, end in ends.items()
        if end in nearest or word in end.split("_") or word.startswith(end)
    ]
    return f" Did you mean {' or '.join(map(form.format, found))}?" if found else ""
