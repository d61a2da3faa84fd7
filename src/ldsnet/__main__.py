"""`python -m ldsnet`, and so `torchrun -m ldsnet`."""

import sys

from ldsnet.cli import main

sys.exit(main())
