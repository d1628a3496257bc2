"""The `certtrain-certify` command."""

from certtrain.cli.app import launch


def main() -> None:
    launch("certify")
