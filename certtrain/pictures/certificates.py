"""The pictures that go with a report."""

from pathlib import Path

from certtrain.graph import evaluating
from certtrain.pictures.counterexamples import Names, draw_counterexamples
from certtrain.pictures.radii import draw_radii
from certtrain.verify import Report
from certtrain.verify.precision import certifying
from certtrain.verify.profile import profile_of
from certtrain.verify.subject import Subject

RADII, COUNTEREXAMPLES = "radius.png", "counterexamples.png"


def draw_report(
    subject: Subject, report: Report, folder: Path, samples: str, names: Names
) -> list[Path]:
    """Those for which there is something to show. `samples` names them, for the titles."""
    title, drawn = f"{subject.property.name} on {samples}", []
    with certifying(), evaluating(subject.model):
        path = folder / COUNTEREXAMPLES
        if draw_counterexamples(subject, report.verdicts, names, title, path):
            drawn.append(path)
        if profile := profile_of(subject, report):
            drawn.append(folder / RADII)
            draw_radii(report, profile, title, drawn[-1])
    return drawn
