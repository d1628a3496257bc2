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
    """A sentence to append, or nothing. A choice is also known by its last dotted part."""
    word, known = str(given).lower().replace("-", "_"), sorted(set(choices))
    spellings = {part for each in known for part in (each, each.rpartition(".")[2])}
    nearest = get_close_matches(word, spellings, n=1, cutoff=0.75)
    alike = [each for each in known if {each, each.rpartition(".")[2]} & {*nearest}]
    found = alike or [each for each in known if len(word) > 2 and word in each]
    return f" Did you mean {' or '.join(map(form.format, found[:6]))}?" if found else ""
