"""`python -m pcnn_triton.normals.retrain` is `pcnn retrain`."""

import sys

from pcnn_triton_cli import main

if __name__ == "__main__":
    sys.exit(main(["retrain", *sys.argv[1:]]))
