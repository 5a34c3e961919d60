"""The commands' arguments. Each name is a parameter of `run` in the command's module, in `pcnn_triton.commands`."""

import argparse
import math
import re
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

AXES = ("x", "y", "z", "-x", "-y", "-z")
TURNS = ("none", "mirror", "quarter", "up", "any")
_MAX_POINTS = 1_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pcnn: {message} (see {self.prog} --help)\n")

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        """Joins `--up -z`, whose value would be taken for an option."""
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            if words[-1:] == ["--up"] and re.fullmatch("-[xyzXYZ]", word):
                words[-1] += f"={word}"
            else:
                words.append(word)
        return super().parse_known_args(words, namespace)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pcnn", description="PCNN point-cloud convolution.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for describe in (_normals, _train, _eval, _predict, _demo, _check):
        describe(commands.add_parser(describe.__name__[1:], help=describe.__doc__, description=describe.__doc__))
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(metadata.version("pcnn-triton"))
        parser.exit()


def _normals(parser: argparse.ArgumentParser) -> None:
    """Add outward normals to a scan, with the weights that ship in the package."""
    parser.add_argument("source", type=Path, metavar="SCAN")
    parser.add_argument("out", type=Path, metavar="OUT", help="a PLY, PCD, LAS, LAZ, XYZ, CSV or NPZ file")
    side = parser.add_mutually_exclusive_group()
    side.add_argument(
        "--viewpoint", nargs=3, type=_number(float), metavar=("X", "Y", "Z"), help="where the scanner stood"
    )
    side.add_argument("--up", type=str.lower, choices=AXES, help="the side that an open surface faces")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT even if it is not an earlier result")
    _add_picture(parser, "draw the normals as colours")
    _add_device(parser)


def _train(parser: argparse.ArgumentParser) -> None:
    """Train a network on a folder of shapes."""
    add = parser.add_argument
    add("task", choices=("classify", "segment", "normals"))
    add("data", type=Path, metavar="DATA", help="class folders of point or mesh files, ModelNet or ShapeNetPart")
    add("--out", type=Path, required=True, metavar="RUN", help="the folder for the weights, config and metrics")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="continue the run in RUN, if there is one")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in RUN")
    add("--start-from", type=Path, metavar="RUN", help="begin with another run's weights, to fine-tune them")
    add("--validation", type=_number(float, 0, 0.9), metavar="SHARE", help="of each class, held out (default: 0.1)")
    add("--up", type=str.lower, choices=AXES[:3], help="the shapes' vertical axis")
    add("--seed", type=_number(int, 0, 2**32), help="default: 0")
    add("--cpu", action="store_true", help="do not use a GPU")
    add("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="auto takes the faster")
    add = parser.add_argument_group("the recipe", "Each default is the preset's.").add_argument
    add("--preset", metavar="NAME", help="the network and its recipe, such as paper (default: the best)")
    add("--epochs", type=_number(int, 1), metavar="N")
    add("--batch-size", type=_number(int, 2), metavar="N", help="shapes in a step, over all processes")
    add("--learning-rate", type=_number(float, 1e-9, 10), metavar="RATE", help="at its peak")
    add("--points", type=_number(int, 16, _MAX_POINTS), metavar="N", help="drawn from each shape")
    add("--turn", choices=TURNS, help="augment with upright mirrors, quarter turns too, any turn about up, or any")
    add("--stretch", type=_number(float, 1, 4), metavar="FACTOR", help="augment by scaling each axis up to this")


def _eval(parser: argparse.ArgumentParser) -> None:
    """Score a run on a data set."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    add("data", type=Path, metavar="DATA")
    add("--split", choices=("test", "validation", "train"), help="default: test, or else shapes not trained on")
    _add_sampling(parser)
    add("--noise", type=_number(float, 0, 1), default=0.0, metavar="SD", help="add Gaussian noise, in radii")
    add("--uneven", type=_number(float, 1, 1e6), default=1.0, metavar="RATIO", help="favour one end of each shape")
    add("--seed", type=_number(int, 0, 2**32), default=0, help="of the samples, noise and votes")
    _add_picture(parser, "draw the confusion matrix (default: in RUN), or examples beside their ground truth")
    _add_json(parser)
    _add_device(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    """Apply a run to files: print their classes, or write their parts or normals."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--out", type=Path, help="a file or folder for per-point results (default: beside each FILE)")
    add("--overwrite", action="store_true", help="replace earlier results")
    add("--category", metavar="NAME", help="the shapes' class, for a segmenter that knows several")
    add("--up", type=str.lower, choices=AXES, help="the files' vertical axis, if it is not the training data's")
    _add_sampling(parser)
    _add_picture(parser, "draw the first 16 files with their answers")
    _add_json(parser)
    _add_device(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    """Train, evaluate and draw on generated shapes, in about two minutes."""
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="default: a new pcnn-demo-* here")
    add("--epochs", type=_number(int, 1), default=12, metavar="N", help="default: %(default)s")
    add("--shapes", type=_number(int, 40, 100_000), default=1200, metavar="N", help="default: %(default)s")


def _check(parser: argparse.ArgumentParser) -> None:
    """Compare this machine's backend with float64, forward and backward. Exits with 1 on a mismatch."""
    parser.add_argument("--backend", choices=("auto", "triton", "torch"), default="auto")
    _add_device(parser)
    about = "in each of two clouds, up to 1024 as the reference is dense (default: %(default)s)"
    parser.add_argument("--points", type=_number(int, 16, 1024), default=600, help=about)


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--points", type=_number(int, 4, _MAX_POINTS), metavar="N", help="default: as in training")
    parser.add_argument("--votes", type=_number(int, 1, 1000), default=1, metavar="N", help="average over N copies")


def _add_picture(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--picture", type=Path, metavar="PNG", help=about)


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="print one JSON object")


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="default: the GPU if there is one")


def _number(kind: type, least: float = -math.inf, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = kind(text)
        if not (math.isfinite(value) and least <= value <= most):
            span = f"from {least} to {most}" if most < math.inf else f"at least {least}"
            raise argparse.ArgumentTypeError(f"must be {span if least > -math.inf else 'finite'}, but got {text}")
        return value

    parse.__name__ = "whole number" if kind is int else "number"  # argparse puts it in its message
    return parse
