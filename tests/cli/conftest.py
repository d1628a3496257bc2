import sys

import pytest

from certtrain.cli.app import launch

QUICK = ["trainer.max_epochs=2", "data.limit=130", "data.validation=30", "wandb.mode=disabled"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        launch(name)

    return run


@pytest.fixture
def train(command):
    def run(*arguments):
        keys = {str(argument).split("=")[0] for argument in arguments}
        command("train", *arguments, *(each for each in QUICK if each.split("=")[0] not in keys))

    return run


@pytest.fixture
def certify(command):
    return lambda *arguments: command("certify", *arguments)
