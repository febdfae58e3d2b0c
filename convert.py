"""The same as `torch2pb convert`."""

import sys

from torch2pb.cli import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
