"""A signal or a full disk loses no finished work, and ends with the way to go on."""

import errno
import os
import shlex
import signal
from pathlib import Path

import pytest

from certtrain.training import RobustModule
from certtrain.verify.journal import Journal
from tests.cli.test_certify import CHECKPOINT, results
from tests.cli.test_train import stored


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(params=["SIGTERM", "full disk"])
def stopped(request, monkeypatch, capsys):
    """Runs a command that is stopped once `is_due`, and returns the setting that it suggests."""

    def run(start, owner, method, is_due):
        real = getattr(owner, method)

        def watched(self, *arguments):
            result = real(self, *arguments)
            if is_due(self) and request.param == "SIGTERM":
                signal.raise_signal(signal.SIGTERM)
            elif is_due(self):
                patch.setattr(os, "fsync", full_disk)
            return result

        ending = KeyboardInterrupt if request.param == "SIGTERM" else SystemExit
        with monkeypatch.context() as patch, pytest.raises(ending) as stop:
            patch.setattr(owner, method, watched)
            start()
        said = f"{capsys.readouterr().err}{stop.value}"
        assert "Traceback" not in said and ("Stopped." in said or "No space left" in said)
        assert not list(Path().rglob("*.partial"))
        return shlex.split(said.partition("repeat the command with ")[2])[0]

    return run


def test_training(train, stopped):
    settings = "output_dir=my run", "wandb.mode=offline"
    resume = stopped(
        lambda: train(*settings), RobustModule, "training_step", lambda self: self.global_step == 3
    )
    assert stored("my run")["global_step"] == 2
    (left_by_sigkill := Path("my run/checkpoints/.last.ckpt.77.partial")).touch()
    train(resume)
    assert stored("my run")["global_step"] == 4 and not left_by_sigkill.exists()


def test_certifying(train, certify, stopped):
    train("output_dir=run")
    job = CHECKPOINT, "method=ibp", "limit=6", "batch_size=2"
    resume = stopped(
        lambda: certify(*job, "output_dir=out"), Journal, "add", lambda j: len(j.verdicts) == 4
    )
    assert Path("out/unfinished.jsonl").read_text().count('"index"') >= 4
    certify(*job, resume)
    assert results()[0]["samples"] == 6
