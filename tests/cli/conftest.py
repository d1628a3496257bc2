import logging
import signal
import sys

import pytest

from certtrain.cli.app import launch

QUICK = ["trainer.max_epochs=2", "data.limit=130", "data.validation=30", "wandb.mode=disabled"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder, with `defaults` for absent settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(logging, "raiseExceptions", True)

    def run(name, *arguments, defaults=()):
        keys = {str(argument).split("=")[0] for argument in arguments}
        absent = [each for each in defaults if each.split("=")[0] not in keys]
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), *absent])
        launch(name)

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def train(command):
    return lambda *arguments: command("train", *arguments, defaults=[*QUICK, "pictures=false"])


@pytest.fixture
def certify(command):
    return lambda *arguments: command("certify", *arguments, defaults=["pictures=false"])
