"""Certifying a module on samples, or an ONNX file on a VNN-LIB file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from certtrain.api.bounding import Clip
from certtrain.api.loading import File
from certtrain.attack import PGD
from certtrain.formats.instances import Instance
from certtrain.spec import read_property
from certtrain.spec.reading import PropertyLike
from certtrain.verify import DEFAULT_ATTACK, Report, Verdict, Verifier
from certtrain.verify.instances import checked_instance, run_instances


def certify(
    model: nn.Module,
    x: Tensor,
    y: Tensor | None,
    eps: float | Sequence[float] | None = None,
    method: str | Sequence[str] = "auto",
    clip: Clip = None,
    norm: str | int | None = None,
    property: PropertyLike = "classification",
    timeout: float | None = None,
    *,
    attack: PGD | None = DEFAULT_ATTACK,
    batch_size: int = 500,
    memory_budget: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    radius: bool = False,
    output_dir: File | None = None,
    pictures: bool = True,
    progress: bool = False,
) -> Report:
    """Answers YES, NO or MAYBE for each sample: does the property hold on its whole region?

    `y` is class numbers; or rows of labels or values to score the model on; or None.
    `property` is a ready-made name, a YAML file, a mapping like such a file, or a formula.
    `eps`, `clip` and `norm`, where given, take the place of those in its region.
    With `output_dir`, verdicts are saved as they come, and the same call resumes a stopped run.
    The `pictures` are saved there too.
    """
    ball: dict[str, Any] = {"eps": eps, "clip": clip, "norm": norm}
    stated = read_property(property, **{key: v for key, v in ball.items() if v is not None})
    verifier = Verifier(method, attack, timeout, batch_size, memory_budget, seed, workers, radius)
    folder = None if output_dir is None else Path(output_dir)
    report = verifier.run(subject := verifier.prepare(model, x, y, stated), progress, folder)
    if folder and pictures:
        from certtrain.pictures import Names, draw_report  # slow to import

        draw_report(subject, report, folder, "the given samples", Names())
    return report


def certify_onnx(
    onnx: File, vnnlib: File, method: str | Sequence[str] = "auto", timeout: float | None = None
) -> Verdict:
    """YES if no input does what the VNN-LIB file describes; NO comes with a flat witness."""
    instance = Instance(Path(onnx), Path(vnnlib), None)
    verifier = Verifier(method, timeout=timeout)
    contents = checked_instance(verifier, instance)
    report = run_instances(verifier, [instance], torch.device("cpu"), read=lambda _: contents)
    return report.verdicts[0]
