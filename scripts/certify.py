"""The same as `certtrain-certify`; see `--help`."""

from certtrain.cli.certify import main

if __name__ == "__main__":
    main()
