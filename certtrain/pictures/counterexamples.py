"""Counterexamples beside their originals."""

from collections.abc import Sequence
from itertools import islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from certtrain.attack.network import Network
from certtrain.attack.scores import margin_score
from certtrain.pictures.canvas import ATTACKED, CLEAN, canvas
from certtrain.verify import Verdict
from certtrain.verify.subject import Subject

_IMAGES, _VECTORS, _FEATURES = 8, 6, 6  # the most that are shown


class Names(NamedTuple):
    classes: Sequence[str] | None = None
    features: Sequence[str] | None = None


class _Pair(NamedTuple):
    heading: str
    points: Tensor  # [2, ...]: the original and the counterexample
    results: list[str]  # of the network on each
    effects: Tensor  # of each input's change on the margin, to first order


def draw_counterexamples(
    subject: Subject, verdicts: Sequence[Verdict], names: Names, title: str, path: Path
) -> bool:
    """Whether there were any to show. Images that fail as they are fill up the spare places."""
    is_image = subject.x.ndim == 4 and subject.x.shape[1] in (1, 3) and min(subject.x.shape[2:]) > 1
    broken = [verdict for verdict in verdicts if verdict.answer == "NO"]
    moved = [verdict for verdict in broken if not torch.equal(*_points(subject, verdict))]
    ordered = {verdict.index: verdict for verdict in moved + broken * is_image}.values()
    shown = islice(ordered, _IMAGES if is_image else _VECTORS)
    if not (pairs := [_pair(subject, verdict, names.classes or ()) for verdict in shown]):
        return False
    found = f"{len(pairs)} of the {len(broken):,} found in {len(verdicts):,} samples"
    title = f"Counterexamples to {title}\n{found}"
    if is_image:
        _draw_images(pairs, title, path)
    else:
        _draw_vectors(pairs, names.features or (), title, path)
    return True


def _points(subject: Subject, verdict: Verdict) -> Tensor:
    assert verdict.witness is not None
    both = subject.x[verdict.index], verdict.witness
    return torch.stack([each.to(subject.device, subject.dtype) for each in both])


def _pair(subject: Subject, verdict: Verdict, names: Sequence[str]) -> _Pair:
    def named(number: int) -> str:
        return f"{number}: {names[number]}"[:16] if number < len(names) else str(number)

    points, (problem, _) = _points(subject, verdict), subject.problem(torch.tensor([verdict.index]))
    claim = problem.reachable(problem.claim.label.new_zeros(2))
    margins, gradient = margin_score(Network(subject.graph, points), claim)(points)
    heading, results = f"sample {verdict.index}", [f"margin {m:.3g}" for m in margins.tolist()]
    if verdict.label is not None:
        heading += f"\nlabel {named(verdict.label)}"
        chosen = subject.graph(points).argmax(1).tolist()
        results = [f"says {named(c)}\n{text}" for c, text in zip(chosen, results, strict=True)]
    effects = gradient()[1] * (points[1] - points[0])
    return _Pair(heading, points.double().cpu(), results, effects.double().cpu())


def _draw_images(pairs: Sequence[_Pair], title: str, path: Path) -> None:
    images = torch.stack([pair.points for pair in pairs]).movedim(2, -1)
    changes = images[:, 1] - images[:, 0]
    most = float(changes.abs().max())
    low, high = min(0, float(images.min())), max(1, float(images.max()))
    with canvas(path, title, max(6, 1.3 * len(pairs) + 0.5), 5.6) as figure:
        grid = figure.subplots(
            3, len(pairs), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
        )
        for column, pair, both, change in zip(grid.T, pairs, images, changes, strict=True):
            shown = *((both - low) / (high - low)), 0.5 + change / (2 * most or 1)
            for axes, image, caption in zip(column, shown, [*pair.results, ""], strict=True):
                axes.imshow(image.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                axes.set_xlabel(caption)
            column[0].set_title(pair.heading)
            column[1].xaxis.label.set_color(ATTACKED)
        rows = "original", "counterexample", f"change, ±{most:.3g}"
        for axes, row in zip(grid[:, 0], rows, strict=True):
            axes.set_ylabel(row)


def _draw_vectors(pairs: Sequence[_Pair], names: Sequence[str], title: str, path: Path) -> None:
    columns, rows = min(2, len(pairs)), ceil(len(pairs) / 2)
    height = 1 + 0.22 * min(_FEATURES, pairs[0].effects.numel())
    with canvas(path, title, max(6, 5 * columns), 0.9 + rows * height) as figure:
        for place, pair in enumerate(pairs, 1):
            _draw_features(figure.add_subplot(rows, columns, place), pair, names)
        figure.supxlabel(
            "The inputs that matter most, original → counterexample. "
            "Bars: the margin that each change costs, to first order.",
            fontsize=9,
            wrap=True,
        )


def _draw_features(axes: Axes, pair: _Pair, names: Sequence[str]) -> None:
    def named(entry: int) -> str:
        place = ", ".join(map(str, np.unravel_index(entry, pair.effects.shape)))
        return f"x[{place}] {names[entry][:20]}" if names else f"x[{place}]"

    costs, (before, after) = -pair.effects.flatten().numpy(), pair.points.flatten(1)
    chosen = np.argsort(-abs(costs), kind="stable")[:_FEATURES]
    labels = [f"{named(each)}  {before[each]:.5g} → {after[each]:.5g}" for each in chosen]
    axes.barh(labels, costs[chosen], color=[ATTACKED if costs[i] > 0 else CLEAN for i in chosen])
    axes.invert_yaxis()
    axes.locator_params("x", nbins=3)
    heading, was, now = (text.replace("\n", ", ") for text in (pair.heading, *pair.results))
    axes.set_title(f"{heading}\nbefore: {was}\nafter: {now}", loc="left")
