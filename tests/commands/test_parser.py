"""The commands' arguments."""

from pcnn_triton._common import axes
from pcnn_triton.training import augmentation
from pcnn_triton.training.tasks import TASKS
from pcnn_triton_cli import parser
from tests.support.subprocesses import run_python


def test_help_does_not_load_torch():
    script = "import atexit, sys, pcnn_triton_cli as c; atexit.register(lambda: print(*sys.modules)); c.main(['-h'])"
    output = run_python("-c", script).stdout.split()
    assert "predict" in output and not {"torch", "numpy", "pcnn_triton"} & set(output)


def test_the_parser_agrees_with_the_library():
    assert parser.AXES == axes.AXES and parser.TURNS == augmentation.TURNS
    options = parser.build_parser().parse_args(["normals", "a.ply", "b.ply", "--up", "-Z"])
    assert options.up == "-z"
    options = parser.build_parser().parse_args(["normals", "a.ply", "b.ply", "--viewpoint", "-1.5", "0", "-2"])
    assert options.viewpoint == [-1.5, 0, -2]


def test_an_unknown_option_points_to_its_own_commands_help(console):
    assert "--up y (see pcnn denoise --help)" in console.refusal("denoise", "a.ply", "b.ply", "--up", "y")


def test_the_help_names_every_preset(console):
    text = console("train", "--help").partition("--preset NAME")[2].partition("--minutes")[0]
    assert all(preset in text for task in TASKS if task.name != "scene" for preset in task.presets)
