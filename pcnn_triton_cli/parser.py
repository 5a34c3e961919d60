"""The commands' arguments. They go to `run` in `pcnn_triton.commands`, or through it to a task if they are not None."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from pcnn_triton_cli.normals import normals, retrain
from pcnn_triton_cli.options import AXES, add_columns, add_device, add_json, add_picture, add_units, names, number
from pcnn_triton_cli.surfaces import curvature, denoise

TURNS = ("none", "mirror", "quarter", "up", "any")
_MAX_POINTS = 1_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pcnn: {message} (see {self.prog} --help)\n")

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        """Joins `--up -z`, whose value would be taken for an option. Each command refuses its own unknown words."""
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            if words[-1:] == ["--up"] and re.fullmatch("-[xyzXYZ]", word):
                words[-1] += f"={word}"
            else:
                words.append(word)
        options, unknown = super().parse_known_args(words, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return options, unknown


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pcnn", description="PCNN point-cloud convolution.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for describe in (normals, curvature, denoise, _train, _eval, _predict, retrain, _demo, _check):
        describe(
            commands.add_parser(describe.__name__.lstrip("_"), help=describe.__doc__, description=describe.__doc__)
        )
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(metadata.version("pcnn-triton"))
        parser.exit()


def _train(parser: argparse.ArgumentParser) -> None:
    """Train a network on a folder of shapes, or of labelled survey tiles."""
    parser.usage = "%(prog)s TASK DATA --out RUN [options]"  # in this order, or --classes would take DATA for a class
    add = parser.add_argument
    about = "classify: a class for each shape; segment or normals: a part or normal for each of its points; "
    about += "scene: a class for each point of a survey"
    add("task", choices=("classify", "segment", "normals", "scene"), metavar="TASK", help=about)
    add("data", type=Path, metavar="DATA", help="class folders of point or mesh files, ModelNet, ShapeNetPart or tiles")
    add("--out", type=Path, required=True, metavar="RUN", help="the folder for the weights, config and metrics")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="continue the run in RUN, if there is one")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in RUN")
    add("--start-from", type=Path, metavar="RUN", help="begin with another run's weights, to fine-tune them")
    add(
        "--validation",
        type=number(float, 0, 0.9),
        metavar="SHARE",
        help="of each class or area, held out (default: 0.1)",
    )
    add("--up", type=str.lower, choices=AXES[:3], help="the shapes' vertical axis")
    _add_label(parser)
    add_columns(parser)
    add_units(parser)
    add("--seed", type=number(int, 0, 2**32), help="default: 0")
    add("--cpu", action="store_true", help="do not use a GPU")
    add("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="auto takes the faster")
    recipe = parser.add_argument_group("the recipe", "Each default is the preset's.")
    add, add_length = recipe.add_argument, recipe.add_mutually_exclusive_group().add_argument
    about = (
        "residual (default) or paper; for normals, pyramid (default) or paper; for classify, also narrow, "
        "uniform or pointnet"
    )
    add("--preset", metavar="NAME", help=about)
    add_length("--minutes", type=number(float, 0.01), metavar="M", help="of wall time to train for (scene: 10)")
    add_length("--epochs", type=number(int, 1), metavar="N", help="passes over the training shapes")
    add_length("--steps", type=number(int, 1), metavar="N", help="batches to train on")
    add("--batch-size", type=number(int, 2), metavar="N", help="shapes or crops in a step, over all processes")
    add("--learning-rate", type=number(float, 1e-9, 10), metavar="RATE", help="at its peak")
    add("--points", type=number(int, 16, _MAX_POINTS), metavar="N", help="drawn from each shape")
    add("--turn", choices=TURNS, help="augment with upright mirrors, quarter turns too, any turn about up, or any")
    add("--stretch", type=number(float, 1, 4), metavar="FACTOR", help="augment by scaling each axis up to this")
    add = parser.add_argument_group("for scene").add_argument
    add("--classes", nargs="+", metavar="NAME=CODES", help="such as ground=2 vegetation=3,4,5 (default: every code)")
    about = "returns, intensity, colour, other columns, or none (default: those of the first three that every file has)"
    add("--features", nargs="+", metavar="NAME", help=about)
    add("--voxel-size", type=number(float, 1e-6), metavar="METRES", help="the finest cells (default: from the data)")
    add = parser.add_argument_group(
        "for the pyramid preset of normals", "Each takes names between commas."
    ).add_argument
    add("--open-classes", type=names, metavar="NAMES", help="open surfaces, whose normals may face either side")
    add("--scanned-classes", type=names, metavar="NAMES", help="scans, thinned only to --points to keep their pattern")


def _eval(parser: argparse.ArgumentParser) -> None:
    """Score a run on a data set."""
    add = parser.add_argument
    _add_run(parser)
    add("data", type=Path, metavar="DATA", help="labelled shapes or tiles, laid out as for train")
    add("--split", choices=("test", "validation", "train"), help="default: test, or else shapes not trained on")
    add("--up", type=str.lower, choices=AXES, help="the shapes' vertical axis, if it is not the training data's")
    _add_label(parser)
    add_columns(parser)
    add_units(parser)
    _add_sampling(parser, "thin each shape to this many")
    add("--noise", type=number(float, 0, 1), metavar="SD", help="add Gaussian noise, in radii")
    add("--uneven", type=number(float, 1, 1e6), metavar="RATIO", help="favour one end of each shape")
    add("--seed", type=number(int, 0, 2**32), help="of the samples, noise and votes")
    add_picture(parser, "draw the confusion matrix or a scene (default: in RUN), or examples beside the truth")
    add("--overwrite", action="store_true", help="replace an existing picture")
    add_json(parser)
    add_device(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    """Apply a run to files: print their classes, or write their parts, normals or classified points."""
    add = parser.add_argument
    _add_run(parser)
    add("files", type=Path, nargs="+", metavar="FILE", help="a cloud or mesh, or a folder of them")
    add("--out", type=Path, help="a file or folder for per-point results (default: beside each FILE)")
    add("--overwrite", action="store_true", help="replace existing results and pictures")
    add("--category", metavar="NAME", help="the shapes' class, for a segmenter that knows several")
    add("--up", type=str.lower, choices=AXES, help="the files' vertical axis, if it is not the training data's")
    add_columns(parser)
    add_units(parser)
    _add_sampling(parser, "how many the network takes at a time (default: as in training)")
    add_picture(parser, "draw the first 16 files with their answers")
    add_json(parser)
    add_device(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    """Train, evaluate and draw on generated shapes, in about two minutes."""
    add = parser.add_argument
    add("--out", type=Path, metavar="FOLDER", help="default: a new pcnn-demo-* here")
    add("--epochs", type=number(int, 1), default=12, metavar="N", help="default: %(default)s")
    add("--shapes", type=number(int, 40, 100_000), default=1200, metavar="N", help="default: %(default)s")


def _check(parser: argparse.ArgumentParser) -> None:
    """Compare this machine's backend with float64, forward and backward. Exits with 1 on a mismatch."""
    parser.add_argument("--backend", choices=("auto", "triton", "numba", "torch"), default="auto")
    add_device(parser)
    about = "in each of two clouds, up to 1024 as the reference is dense (default: %(default)s)"
    parser.add_argument("--points", type=number(int, 16, 1024), default=600, help=about)


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that pcnn train wrote")


def _add_label(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label", metavar="COLUMN", help="the column of the labels (default: the only plausible one)")


def _add_sampling(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--points", type=number(int, 4, _MAX_POINTS), metavar="N", help=about)
    parser.add_argument("--votes", type=number(int, 1, 1000), metavar="N", help="average over N copies")
