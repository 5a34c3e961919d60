import sys

from pcnn_triton.cli import main

sys.exit(main())
