"""Random formulas, and Python's own evaluation of them as the oracle."""

import random

import torch

GROUP = [0, 2]


def _entry(rng, names):
    name = rng.choice(names)
    index = "label" if name[0] != "x" and rng.random() < 0.25 else rng.randrange(3)
    return f"{name}[{index}]"


def _term(rng, names, depth):
    def part():
        return _term(rng, names, depth - 1)

    if depth == 0 or rng.random() < 0.4:
        return _entry(rng, names) if rng.random() < 0.8 else str(rng.choice([0, 0.25, 1, -0.5]))
    return rng.choice(
        [
            lambda: f"({part()} + {part()})",
            lambda: f"({part()} - {part()})",
            lambda: f"{rng.choice([-2, 0.5, 3])} * {part()}",
            lambda: f"abs({part()})",
            lambda: f"max({part()}, {part()})",
            lambda: f"-min({part()}, {part()})",
        ]
    )()


def _formula(rng, names, depth):
    def part():
        return _formula(rng, names, depth - 1)

    def sign():
        return rng.choice(["<", "<=", ">", ">="] * 3 + ["==", "!="])

    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.15:
            return rng.choice([f"label {sign()} 1", "label in group", "label not in [1]"])
        return f"{_term(rng, names, 2)} {sign()} {_term(rng, names, 1)}"
    every = rng.choice(["all", "any"])
    return rng.choice(
        [
            lambda: f"({part()} and {part()})",
            lambda: f"({part()} or {part()} or {part()})",
            lambda: f"(not {part()})",
            lambda: f"implies({part()}, {part()})",
            lambda: f"{every}(y[j] {sign()} {_term(rng, names, 1)} for j in group)",
            lambda: f"{every}(y[label] {sign()} y[j] for j in range(3) if j != label)",
            lambda: f"{every}(y[label] {sign()} y[j] for j in range(3))",
            lambda: f"-1 < {_entry(rng, names)} {sign()} {_entry(rng, names)}",
        ]
    )()


def random_formula(seed, names=("x", "y", "y", "y0", "x0")):
    return f"({_formula(random.Random(seed), names, depth=3)} and len(group) > 0)"


def python_truth(text, **values):
    rows = zip(*(value.tolist() for value in values.values()), strict=True)
    helpers = {"implies": lambda a, b: not a or b, "group": GROUP}
    return torch.tensor([eval(text, helpers | dict(zip(values, row, strict=True))) for row in rows])


def grid_values(seed, batch=64):
    """Multiples of 1/4: arithmetic on them is exact, and ties are common."""
    generator = torch.Generator().manual_seed(seed)
    values = {
        name: torch.randint(-4, 5, (batch, 3), generator=generator) / 4
        for name in ("x", "y", "x0", "y0")
    }
    return values | {"label": torch.randint(3, (batch,), generator=generator)}
