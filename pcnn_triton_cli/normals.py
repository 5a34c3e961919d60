"""The arguments of `pcnn normals` and `pcnn retrain`."""

import argparse
from pathlib import Path

from pcnn_triton_cli.options import AXES, add_columns, add_device, add_picture, add_units, number

SHAPES = 2000  # that the shipped weights were trained on


def normals(parser: argparse.ArgumentParser) -> None:
    """Add outward normals to a scan, with the weights that ship in the package."""
    parser.add_argument("source", type=Path, metavar="SCAN")
    parser.add_argument("out", type=Path, metavar="OUT", help="a PLY, PCD, LAS, LAZ, XYZ, CSV or NPZ file")
    side = parser.add_mutually_exclusive_group()
    side.add_argument(
        "--viewpoint", nargs=3, type=number(float), metavar=("X", "Y", "Z"), help="where the scanner stood"
    )
    side.add_argument("--up", type=str.lower, choices=AXES, help="the side that an open surface faces")
    parser.add_argument("--inside", action="store_true", help="a room, cave or tunnel, whose walls face in")
    parser.add_argument(
        "--confidence", action="store_true", help="add the column normal_confidence, low for foliage and strays"
    )
    add_columns(parser)
    add_units(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace OUT and the picture if they exist")
    add_picture(parser, "draw the normals as colours")
    add_device(parser)


def retrain(parser: argparse.ArgumentParser) -> None:
    """Make the weights of pcnn normals again, from generated shapes."""
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="for the shapes, runs and weights; the same folder again continues")
    add("--out", type=Path, metavar="FILE", help="for the weights (default: weights.safetensors in FOLDER)")
    add("--overwrite", action="store_true", help="replace the weights if they exist")
    add("--shapes", type=number(int, 1), default=SHAPES, metavar="N", help="default: %(default)s")
    add("--epochs", type=number(int, 1), default=5, metavar="N", help="of the first run (default: %(default)s)")
