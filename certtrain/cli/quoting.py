"""Settings written so that they can be pasted into a shell, whatever text they hold."""

import re
import shlex

from hydra.core.override_parser.types import Quote, QuotedString


def pasteable(key: str, value: object) -> str:
    """Quoted once for Hydra and once for the shell, where either would read more than text."""
    text = str(value)
    if not re.fullmatch(r"[\w./:+-]*", text, re.ASCII):
        text = QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()
    return shlex.quote(f"{key}={text}")
