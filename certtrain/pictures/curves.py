"""The course of a training run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes

from certtrain.pictures.canvas import ATTACKED, CERTIFIED, CLEAN, canvas

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # a logged key's epochs and values
Lines = Mapping[str, tuple[str, str | None]]  # a logged key's label and colour


def draw_curves(series: Series, title: str, validation: str, bound: str, path: Path) -> None:
    """`validation` says on which samples that ran, and `bound` with which methods."""
    terms = [key for key in series if key.startswith("loss/")]
    losses: dict[str, tuple[str, str | None]] = {
        key: (key.removeprefix("loss/"), None) for key in terms
    }
    if len(terms) > 1:
        losses["train/loss"] = "weighted sum", "black"
    panels: dict[str, Lines] = {
        "Loss": losses,
        "Size of the region in training": {
            "eps": ("eps", "black"),
            "box_share": ("share of the box", "black"),
        },
        "Training batches, in that region": _shares("train", "the objective's bound"),
        f"{validation}, in the full region": _shares("val", bound),
    }
    shown = {name: lines for name, lines in panels.items() if lines.keys() & series.keys()}
    rows, columns = (2, 2) if len(shown) == 4 else (1, len(shown))
    with canvas(path, title, max(6, 4.5 * columns), 3.2 * rows + 0.3) as figure:
        grid = figure.subplots(rows, columns, sharex=True, squeeze=False)
        for axes, (name, lines) in zip(grid.flat, shown.items(), strict=True):
            axes.set_title(name)
            _draw_lines(axes, lines, series)
        for axes in grid[-1]:
            axes.set_xlabel("epoch")


def _shares(split: str, bound: str) -> Lines:
    return {
        f"{split}/clean_accuracy": ("classified right", CLEAN),
        f"{split}/f1": ("F1", CLEAN),
        f"{split}/r2": ("R²", CLEAN),
        f"{split}/attacked_accuracy": ("no counterexample found", ATTACKED),
        f"{split}/certified_accuracy": (f"proved by {bound}", CERTIFIED),
    }


def _draw_lines(axes: Axes, lines: Lines, series: Series) -> None:
    for key, (label, colour) in lines.items():
        if key in series:
            marker = "." if len(series[key][0]) < 30 else None
            width = 3.5 if colour == ATTACKED else 1.5  # it often lies under the proved share
            axes.plot(*series[key], label=label, color=colour, marker=marker, linewidth=width)
    is_share = any(key.endswith("accuracy") for key in lines)
    axes.set(ylim=(-0.02, 1.02) if is_share else (0, None))
    axes.grid()
    axes.legend()
