import sys

from torch2pb.cli import main

if __name__ == "__main__":
    sys.exit(main())
