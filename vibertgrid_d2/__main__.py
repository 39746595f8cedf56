"""Entry point of `python -m vibertgrid_d2`."""

import sys

from vibertgrid_d2.cli import main

if __name__ == "__main__":
    sys.exit(main())
