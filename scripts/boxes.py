"""Draws the README's picture: python scripts/boxes.py [FILE.png]"""

import sys

import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor, nn

import certtrain

EPS, STEPS = 0.16, 2000
CLASSES, REGIONS = ListedColormap(["#0072B2", "#8a5a00"]), ListedColormap(["#dcebf7", "#fdf1d6"])


def scattered(count: int) -> Tensor:
    """Random points whose boxes stay apart."""
    x = torch.empty(0, 2)
    while len(x) < count:
        point = (2 * torch.rand(1, 2) - 1) * torch.tensor([1.5, 0.9])
        if ((x - point).abs().amax(1) > 2.4 * EPS).all():
            x = torch.cat([x, point])
    return x


def trained(x: Tensor, y: Tensor, eps: float) -> nn.Module:
    """At eps 0, the robust loss is the plain cross-entropy."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, 2)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(STEPS):
        optimizer.zero_grad()
        certtrain.robust_loss(model, x, y, eps * min(1, 2 * step / STEPS)).backward()
        optimizer.step()
    return model


def draw(axes: Axes, name: str, model: nn.Module, x: Tensor, y: Tensor) -> None:
    grid = torch.meshgrid(
        torch.linspace(-1.7, 1.7, 510), torch.linspace(-1.1, 1.1, 330), indexing="xy"
    )
    axes.pcolormesh(*grid, model(torch.stack(grid, -1)).argmax(-1), cmap=REGIONS)
    report = certtrain.certify(model, x, y, EPS)
    for (left, bottom), verdict in zip((x - EPS).tolist(), report.verdicts, strict=True):
        colour = {"YES": "#009E73", "NO": "#D62728"}.get(verdict.answer, "grey")
        axes.add_patch(Rectangle((left, bottom), 2 * EPS, 2 * EPS, fill=False, color=colour))
        if verdict.witness is not None:
            axes.plot(*verdict.witness, "x", color=colour, markeredgewidth=2)
    axes.scatter(x[:, 0], x[:, 1], c=y, cmap=CLASSES, s=14)
    proved = f"{report.counts()['yes']} of {len(x)} boxes proved"
    axes.set(title=f"{name}: {proved}", aspect="equal", xticks=[], yticks=[])


if __name__ == "__main__":
    torch.manual_seed(0)
    x = scattered(20)
    y = torch.arange(len(x)) % 2
    figure = Figure((9, 3.3), layout="constrained")
    plain, robust = figure.subplots(1, 2)
    draw(plain, "Cross-entropy", trained(x, y, 0), x, y)
    draw(robust, "robust_loss", trained(x, y, EPS), x, y)
    figure.savefig(sys.argv[1] if sys.argv[1:] else "boxes.png", dpi=110)
