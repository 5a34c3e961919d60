import sys

from pcnn_triton_cli import main

sys.exit(main())
