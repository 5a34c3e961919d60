"""How many points of labelled scans each threshold of confidence keeps, for the table of docs/normals.md.

python -m bench.normals_confidence SCAN... --label classification --surfaces 2 6 --foliage 4 5
"""

import argparse
from pathlib import Path

import numpy as np

from bench.report import markdown
from pcnn_triton import estimate_normals, io

THRESHOLDS = (0.5, 0.9, 0.99)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--label", default="label", help="the column of the classes")
    parser.add_argument("--surfaces", type=int, nargs="+", required=True, help="the classes to keep")
    parser.add_argument("--foliage", type=int, nargs="+", required=True, help="the classes to drop")
    options = parser.parse_args()
    files = [io.read(path) for path in options.scans]
    labels = np.concatenate([file.columns[options.label] for file in files])
    confidence = np.concatenate([estimate_normals(file, return_confidence=True)[1] for file in files])
    rows = [
        [kind, *(f"{(confidence[np.isin(labels, classes)] > least).mean():.1%}" for least in THRESHOLDS)]
        for kind, classes in (("surfaces", options.surfaces), ("foliage", options.foliage))
    ]
    print(markdown(["kept above", *THRESHOLDS], rows))
