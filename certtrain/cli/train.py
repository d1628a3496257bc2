"""The `certtrain-train` command."""

from certtrain.cli.app import launch


def main() -> None:
    launch("train")
