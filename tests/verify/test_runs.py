"""Workers, time limits, resuming and radii."""

import copy
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from torch import nn

import certtrain
from certtrain import InputError
from certtrain.bounds import Dual
from certtrain.deadline import OutOfTime
from certtrain.solvers import SOLVERS
from certtrain.verify import rounds, settling, workers
from certtrain.verify.journal import Journal, open_journal
from certtrain.verify.workers import Task, run_tasks
from tests.networks import linear

TWINS = nn.Sequential(linear([[1], [1]]), nn.ReLU(), linear([[1, -1], [0, 0]], [0.01, 0]))
# Only a solver proves the samples near 0; the last is labelled wrong.
X, LABELS = torch.tensor([[0.0], [5], [0.1], [-0.1], [5]]), torch.tensor([0, 0, 0, 0, 1])
ANSWERS = ["YES", "YES", "YES", "YES", "NO"]


def answers(report):
    return [verdict.answer for verdict in report.verdicts]


@pytest.mark.slow
def test_a_task_that_hangs_or_crashes_takes_no_other():
    tasks = [
        Task("hangs", partial(time.sleep, 600), 0.1),
        Task("crashes", partial(os._exit, 1)),
        Task("raises", partial(int, "x")),
        Task("works", partial(int, "7")),
    ]
    results = {done.key: done.result for done in run_tasks(tasks, 2)}
    assert isinstance(results["hangs"], OutOfTime) and isinstance(results["crashes"], Exception)
    assert isinstance(results["raises"], ValueError) and results["works"] == 7


def test_no_task_starts_late_and_a_dead_idle_worker_is_replaced():
    (done,) = run_tasks([Task(0, os.getpid)], 1)
    os.kill(done.result, signal.SIGKILL)
    assert [each.result for each in run_tasks([Task(0, int)], 1)] == [0]
    for processes in (0, 1):
        assert not list(run_tasks([Task(0, int)], processes, until=0))


def test_workers_need_not_pickle_the_model(monkeypatch):
    monkeypatch.setattr(rounds, "_HEAD_START", 0)
    model = copy.deepcopy(TWINS)
    nn.utils.parametrizations.weight_norm(model[0])
    assert answers(certtrain.certify(model, X, LABELS, 1, workers=1)) == ANSWERS


@pytest.mark.slow
def test_workers_serve_a_script_without_a_main_guard_and_die_with_it(tmp_path):
    torch.save((TWINS.state_dict(), X, LABELS), tmp_path / "case.pt")
    (tmp_path / "script.py").write_text(
        "import torch, certtrain, certtrain.verify.rounds as rounds\n"
        "from torch import nn\n"
        "print('started')\n"
        "rounds._HEAD_START = 0\n"
        "state, x, labels = torch.load('case.pt')\n"
        "model = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 2))\n"
        "model.load_state_dict(state)\n"
        "print(certtrain.certify(model, x, labels, 1, workers=1).settled_by(), flush=True)\n"
        "import os, time, certtrain.verify.workers as workers\n"
        "def kill_parent(): os.kill(os.getppid(), 9); time.sleep(600)\n"
        "list(workers.run_tasks([workers.Task(0, kill_parent)], 1))\n"
    )
    # The pipes stay open for as long as a worker lives.
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert run.returncode == -signal.SIGKILL
    assert run.stdout == "started\n{'bab': 3, 'dual': 1, 'probe': 1}\n", run.stderr


def test_the_time_limit_interrupts_a_bound(monkeypatch):
    def endless(*_):
        while True:
            torch.ones(1)

    monkeypatch.setattr(Dual, "__call__", endless)
    report = certtrain.certify(TWINS, X, LABELS, 1, timeout=0.05)
    assert [v.reason for v in report.verdicts[:4]] == ["time limit"] * 4
    assert torch.is_grad_enabled()


def test_without_a_timeout_the_solvers_share_one_allowance(monkeypatch):
    limits = []

    def hard_at_zero(search):
        limits.append(search.seconds_left)
        while search.goal.region.centre == 0:
            search.tick()
        search.bounds = [1.0] * len(search.bounds)

    for name in SOLVERS:
        monkeypatch.setitem(SOLVERS, name, hard_at_zero)
    monkeypatch.setattr(settling, "SOLVER_SECONDS", 0.6)
    report = certtrain.certify(TWINS, X, LABELS, 1, workers=0)
    assert answers(report) == ["MAYBE", *ANSWERS[1:]] and report.verdicts[0].reason == "time limit"
    assert max(limits) <= 0.6


def test_a_stopped_run_resumes_without_repeating_work(tmp_path, monkeypatch):
    real, seen = Journal.add, []

    def interrupted(self, verdicts):
        real(self, verdicts)
        if len(self.verdicts) == 3:
            raise KeyboardInterrupt

    arguments = {
        "model": TWINS,
        "x": X,
        "y": LABELS,
        "eps": 1,
        "workers": 0,
        "output_dir": tmp_path,
        "pictures": False,
    }
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", interrupted)
        certtrain.certify(**arguments)
    assert "4,NO" in (tmp_path / "verdicts.csv").read_text()
    with (tmp_path / "unfinished.jsonl").open("a") as file:
        file.write('{"index": 2, "lab')
    for change in ({"eps": 2}, {"x": X + 1}, {"method": "milp"}, {"model": linear([[1], [2]])}):
        with pytest.raises(InputError, match="another network, data or settings"):
            certtrain.certify(**arguments | change)

    run_here = workers.run_here
    monkeypatch.setattr(workers, "run_here", lambda task: seen.append(task) or run_here(task))
    report = certtrain.certify(**arguments, batch_size=1)
    assert (answers(report), len(seen)) == (ANSWERS, 2)
    assert report.verdicts[4].witness == 5 and report.clean_accuracy == 0.8
    assert json.loads((tmp_path / "report.json").read_text())["yes"] == 4
    assert not (tmp_path / "unfinished.jsonl").exists()
    with pytest.raises(InputError, match="already holds a run"):
        certtrain.certify(**arguments)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with open_journal(tmp_path, "job"), pytest.raises(InputError, match="Another run"):
        certtrain.certify(TWINS, X, LABELS, 1, output_dir=tmp_path)


@pytest.mark.parametrize(("norm", "length"), [("inf", 7), (2, 5)])
@pytest.mark.parametrize("eps", [0.003, 0.1, 5])
def test_the_radius_of_a_linear_model(norm, length, eps):
    x = torch.tensor([[0.1, 0], [1, 0.5], [-1, 0]])
    report = certtrain.certify(linear([[3, 4], [0, 0]]), x, [0, 0, 0], eps, norm=norm, radius=True)
    for radius, margin in zip(report.radii, (0.3, 5, 0), strict=True):
        assert margin / length / 1.011 <= radius <= margin / length * (1 + 1e-6)


def test_a_named_solver_finds_the_radius_itself(tmp_path):
    loose, tight = (
        certtrain.certify(
            TWINS, X[:1], [0], 0.01, method, radius=True, output_dir=tmp_path / method
        )
        for method in ("dual", "milp")
    )
    assert loose.radii[0] < 0.02 and tight.radii == [0.01 * 2**10]
    assert (tmp_path / "milp/radius.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "milp/verdicts.csv").read_text().split("\n")[0].endswith(",reason,radius")
