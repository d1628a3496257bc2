"""Settles instances: an ONNX network with a VNN-LIB property, and no data set."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from math import inf, prod
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from certtrain.deadline import OutOfTime
from certtrain.errors import InputError
from certtrain.formats.atomic import write_table, write_text
from certtrain.formats.instances import Instance
from certtrain.formats.onnx_in import read_onnx
from certtrain.formats.vnnlib_in import read_vnnlib
from certtrain.formats.vnnlib_out import competition_result
from certtrain.graph import GraphModule
from certtrain.ranks import ALONE, Ranks
from certtrain.spec import FixedBox, Property
from certtrain.verify.files import as_text, write_report
from certtrain.verify.journal import fingerprint, open_journal
from certtrain.verify.report import TIME_LIMIT, Report, Verdict
from certtrain.verify.stages import failure
from certtrain.verify.verifier import Verifier
from certtrain.verify.workers import Done, Task, run_tasks

DEFAULT_SECONDS = 300.0
RESULTS, RESULT_TABLE = "results", "results.csv"
_FIRST_LOOK = 0.2  # of the time, shared among an instance's boxes before any gets the rest
_GRAVITY = {"NO": 0, "ERROR": 1, "MAYBE": 2, "YES": 3}

Contents = tuple[nn.Module, list[Property]]  # the network on flat inputs; a property for each box
Reader = Callable[[Instance], Contents]


def flattened(network: GraphModule) -> nn.Module:
    return nn.Sequential(nn.Unflatten(1, network.structure.input_shape), network).eval()


def read_instance(instance: Instance) -> Contents:
    network = read_onnx(instance.onnx)
    inputs, (outputs,) = network.structure.input_shape, network.structure.output_shape
    return flattened(network), read_vnnlib(instance.vnnlib, prod(inputs), outputs)


def checked_instance(verifier: Verifier, instance: Instance) -> Contents:
    """Raises what would otherwise become an ERROR verdict."""
    model, properties = read_instance(instance)
    verifier.prepare(model, _centre(properties[0]), None, properties[0])
    return model, properties


def _centre(property: Property) -> Tensor:
    box = property.surroundings
    assert isinstance(box, FixedBox)
    return ((box.lower + box.upper) / 2).view(1, -1)


def settle(verifier: Verifier, contents: Contents, seconds: float) -> Verdict:
    """A look at each box comes first, so that a hard one cannot hide another's counterexample."""
    end, (model, properties) = monotonic() + seconds, contents
    verdicts = {place: Verdict(0, None, reason=TIME_LIMIT) for place in range(len(properties))}
    for limit in (_FIRST_LOOK * seconds / len(properties), inf)[len(properties) == 1 :]:
        for place in [place for place, v in verdicts.items() if v.reason == TIME_LIMIT]:
            if (left := end - monotonic()) <= 0:
                break
            alone = replace(verifier, timeout=min(limit, left), workers=0)
            verdicts[place] = alone(
                model, _centre(properties[place]), None, properties[place]
            ).verdicts[0]
            if verdicts[place].answer == "NO":
                return verdicts[place]
    return min(verdicts.values(), key=lambda verdict: (_GRAVITY[verdict.answer], verdict.margin))


def run_instances(
    verifier: Verifier,
    instances: Sequence[Instance],
    device: torch.device,
    progress: bool = False,
    folder: Path | None = None,
    notes: Mapping[str, Any] | None = None,
    ranks: Ranks = ALONE,
    read: Reader = read_instance,
) -> Report:
    """One instance on each core. The verifier's timeout, if any, replaces each instance's own."""
    files = [path for each in instances for path in (each.onnx, each.vnnlib)]
    stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    job = fingerprint((instances, stamps, verifier.decisive_settings()))
    with open_journal(folder, job, ranks) as journal:
        waiting = [index for index in range(len(instances)) if index not in journal.verdicts]
        tasks = [
            _task(verifier, read, instances[index], index, device)
            for index in waiting[ranks.rank :: ranks.size]
        ]
        apart = len(tasks) > 1 and device.type == "cpu"
        is_quiet = not (progress and ranks.is_first)
        with closing(run_tasks(tasks, verifier.processes(ranks) if apart else 0)) as results:
            for done in tqdm(results, total=len(tasks), unit="instance", disable=is_quiet):
                verdict = _verdict(done)
                if journal.folder:
                    write_text(result_file(journal.folder, verdict), _result(verdict))
                journal.add([verdict])
        journal.join_ranks()
        report = Report(journal.in_order(), {**asdict(verifier), **(notes or {})})
        if folder and ranks.is_first:
            _write_table(folder, instances, report.verdicts)
            write_report(report, folder)
    return report


def _task(
    verifier: Verifier, read: Reader, instance: Instance, index: int, device: torch.device
) -> Task:
    seconds = (
        (instance.seconds or DEFAULT_SECONDS) if verifier.timeout is None else verifier.timeout
    )

    def run() -> Verdict:
        end, (model, properties) = monotonic() + seconds, read(instance)
        verdict = settle(verifier, (model.to(device), properties), end - monotonic())
        if verdict.witness is None:
            return verdict
        return replace(verdict, outputs=model.cpu()(verdict.witness[None])[0].tolist())

    return Task(index, run, seconds)


def _verdict(done: Done) -> Verdict:
    blank = Verdict(done.key, None, seconds=done.seconds)
    if isinstance(done.result, OutOfTime):
        return replace(blank, reason=TIME_LIMIT)
    if isinstance(done.result, InputError | OSError):
        return replace(blank, answer="ERROR", reason=str(done.result))
    if isinstance(done.result, Exception):
        return replace(blank, answer="ERROR", reason=failure("certifying", done.result)["reason"])
    return replace(done.result, index=done.key, seconds=done.seconds)


def competition_answer(verdict: Verdict) -> str:
    unsettled = "timeout" if verdict.reason == TIME_LIMIT else "unknown"
    return {"YES": "unsat", "NO": "sat", "ERROR": "error"}.get(verdict.answer, unsettled)


def result_file(folder: Path, verdict: Verdict) -> Path:
    return folder / RESULTS / f"{verdict.index}.txt"


def _result(verdict: Verdict) -> str:
    inputs = None if verdict.witness is None else verdict.witness.tolist()
    return competition_result(competition_answer(verdict), inputs, verdict.outputs)


def _write_table(folder: Path, instances: Sequence[Instance], verdicts: list[Verdict]) -> None:
    rows = [
        (
            as_text(str(each.onnx)),
            as_text(str(each.vnnlib)),
            competition_answer(v),
            f"{v.seconds:.3f}",
        )
        for each, v in zip(instances, verdicts, strict=True)
    ]
    write_table(folder / RESULT_TABLE, [("onnx", "vnnlib", "result", "seconds"), *rows])
