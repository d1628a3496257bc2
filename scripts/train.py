"""The same as `certtrain-train`; see `--help`."""

from certtrain.cli.train import main

if __name__ == "__main__":
    main()
