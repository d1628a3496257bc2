"""Certified accuracy against eps."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import PercentFormatter

from certtrain.pictures.canvas import ATTACKED, CERTIFIED, canvas
from certtrain.verify import Report
from certtrain.verify.profile import ATTACK, Profile


def draw_radii(report: Report, profile: Profile, title: str, path: Path) -> None:
    """Each curve names its method and its samples, which may be fewer than the report's."""
    eps, method = report.settings["eps"], np.ravel(report.settings["method"])
    is_whole = profile.samples == len(report.verdicts)
    on = f"{'' if is_whole else 'the first '}{profile.samples:,} samples"
    with canvas(path, title, 6.4, 4.4) as figure:
        axes = figure.subplots()
        if profile.unbroken:
            attack = f"holds under a {ATTACK.steps}-step attack, {on}"
            axes.plot(profile.eps, profile.unbroken, "o--", color=ATTACKED, label=attack)
        axes.plot(
            profile.eps,
            profile.proved,
            ".-" if profile.unbroken else "-",
            drawstyle="default" if profile.unbroken else "steps-pre",
            color=CERTIFIED,
            label=f"proved by {profile.method}, {on}",
        )
        result = (
            f"{report.certified_accuracy:.2%} proved by {' + '.join(method)} "
            f"at eps {np.max(eps):g}, {len(report.verdicts):,} samples"
        )
        axes.plot(np.max(eps), report.certified_accuracy, "o", color="black", label=result)
        unit = "the largest input's eps" if isinstance(eps, list) else "eps"
        axes.set(xlabel=f"{unit} (L-{report.settings['norm']})", ylabel="share of the samples")
        axes.set(xlim=(0, None), ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()
        figure.legend(loc="outside lower center", frameon=False)
