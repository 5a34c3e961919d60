"""The arguments of `pcnn normals`."""

import argparse
from pathlib import Path

from pcnn_triton_cli.options import AXES, add_columns, add_device, add_picture, add_units, number


def normals(parser: argparse.ArgumentParser) -> None:
    """Add outward normals to a scan, with the weights that ship in the package."""
    parser.add_argument("source", type=Path, metavar="SCAN")
    parser.add_argument("out", type=Path, metavar="OUT", help="a PLY, PCD, LAS, LAZ, XYZ, CSV or NPZ file")
    side = parser.add_mutually_exclusive_group()
    side.add_argument(
        "--viewpoint", nargs=3, type=number(float), metavar=("X", "Y", "Z"), help="where the scanner stood"
    )
    side.add_argument("--up", type=str.lower, choices=AXES, help="the side that an open surface faces")
    add_columns(parser)
    add_units(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace OUT and the picture if they exist")
    add_picture(parser, "draw the normals as colours")
    add_device(parser)
