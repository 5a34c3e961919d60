"""The arguments of `pcnn curvature` and `pcnn denoise`."""

import argparse
from pathlib import Path

from pcnn_triton_cli.options import AXES, add_columns, add_device, add_picture, add_units, number


def curvature(parser: argparse.ArgumentParser) -> None:
    """Add the principal, mean and Gaussian curvatures to a scan."""
    _add_files(parser)
    side = parser.add_mutually_exclusive_group()
    side.add_argument(
        "--viewpoint", nargs=3, type=number(float), metavar=("X", "Y", "Z"), help="where the scanner stood"
    )
    side.add_argument("--up", type=str.lower, choices=AXES, help="the side that an open surface faces")
    side.add_argument("--own-normals", action="store_true", help="take the outside from the file's normals")
    parser.add_argument("--inside", action="store_true", help="a room, cave or tunnel, whose walls face in")
    _add_options(parser, "draw the mean and the Gaussian curvature")


def denoise(parser: argparse.ArgumentParser) -> None:
    """Move a scan's points onto their surface, and mark those that belong to none."""
    _add_files(parser)
    parser.add_argument("--drop-strays", action="store_true", help="leave them out, where by default they are marked")
    parser.add_argument("--own-normals", action="store_true", help="tell a thin part's faces by the file's normals")
    _add_options(parser, "draw the moves, the strays and the result")


def _add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SCAN")
    parser.add_argument("out", type=Path, metavar="OUT", help="a PLY, PCD, LAS, LAZ, XYZ, CSV or NPZ file")


def _add_options(parser: argparse.ArgumentParser, picture: str) -> None:
    about = "the fit's width as a Gaussian's sigma, in z's unit or metres for degrees (default: chosen at each point)"
    parser.add_argument("--scale", type=_length, metavar="LENGTH", help=about)
    add_columns(parser)
    add_units(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace OUT and the picture if they exist")
    add_picture(parser, picture)
    add_device(parser)


def _length(text: str) -> float:
    if (value := number(float)(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, but got {text}")
    return value


_length.__name__ = "length"  # argparse puts it in its message
