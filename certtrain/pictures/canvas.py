"""The style that all pictures share, and saving one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

from matplotlib import rc_context
from matplotlib.figure import Figure

from certtrain.formats.atomic import replacing

CLEAN, ATTACKED, CERTIFIED = "#0072B2", "#D55E00", "#009E73"  # apart for the colour-blind too


@contextmanager
def canvas(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """A figure of so many inches, which is saved on exit."""
    style: Any = {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.alpha": 0.3,
        "text.parse_math": False,  # names of classes and properties are the user's
        "text.usetex": False,
    }
    with rc_context(style), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        figure.suptitle(title, wrap=True)
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=130)
