"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

AXES = ("x", "y", "z", "-x", "-y", "-z")


def add_picture(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--picture", type=Path, metavar="PNG", help=about)


def add_columns(parser: argparse.ArgumentParser) -> None:
    about = "a table's or .bin file's columns in order, such as id,x,y,z,code; or the three that hold x, y and z"
    parser.add_argument("--columns", type=names, metavar="NAMES", help=about)


def add_units(parser: argparse.ArgumentParser) -> None:
    about = "such as degree,m or m,ft, where the file does not say or is wrong"
    parser.add_argument("--units", metavar="XY,Z", help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="print one JSON object")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="default: the GPU if there is one")


def names(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def number(kind: type, least: float = -math.inf, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = kind(text)
        if not (math.isfinite(value) and least <= value <= most):
            span = f"from {least} to {most}" if most < math.inf else f"at least {least}"
            raise argparse.ArgumentTypeError(f"must be {span if least > -math.inf else 'finite'}, but got {text}")
        return value

    parse.__name__ = "whole number" if kind is int else "number"  # argparse puts it in its message
    return parse
