"""The certify command on the test split of a data set."""

from pathlib import Path

import torch

from certtrain.cli import printing, sweep
from certtrain.cli.app import Config, Job
from certtrain.cli.certify_inputs import read_inputs
from certtrain.cli.folders import keep_config
from certtrain.cli.stating import describe
from certtrain.errors import InputError
from certtrain.formats.atomic import refuse_results
from certtrain.ranks import Ranks
from certtrain.verify import Report, Verifier
from certtrain.verify.subject import Subject


def certify(
    job: Job, verifier: Verifier, device: torch.device, ranks: Ranks, notes: Config
) -> Report | None:
    config = job.config
    model, data, samples, property = read_inputs(job)
    samples = samples[: notes["limit"]]
    subject = verifier.prepare(model.to(device), samples.x, samples.labels, property)
    described = f"{describe(property)}\non {data['name']}: {samples.describe()}"
    if config["export"]:
        if ranks.size > 1:
            raise InputError("Export with one process; leave out devices and num_nodes.")
        print(f"Exported {described}\nto {_export(job.path('export'), subject, verifier.timeout)}")
        return None
    if ranks.is_first:
        keep_config(job.folder, config | {"data": data, "property": property.settings()})
        print(f"Certifying {described}")
    notes = notes | {"model": config["model"], "data": data}
    if job.sweep:
        notes["overrides"] = list(job.overrides)
    report = verifier.run(subject, config["progress"], job.folder, notes, ranks)
    if not ranks.is_first:
        return report
    print(f"\n{report}")
    if job.sweep:
        print(f"\n{sweep.write_table(job.sweep, '.')}")
    if config["pictures"]:
        from certtrain.pictures import Names, draw_report  # matplotlib is slow to import

        split = f"the test split of {data['name']}"
        names = Names(samples.class_names, samples.feature_names)
        printing.list_pictures(draw_report(subject, report, job.folder, split, names))
    return report


def _export(folder: Path, subject: Subject, timeout: float | None) -> Path:
    from certtrain.verify import export, instances  # ONNX is slow to import

    refuse_results(folder, [export.LIST])
    export.export(subject, folder, timeout or instances.DEFAULT_SECONDS)
    return folder / export.LIST
