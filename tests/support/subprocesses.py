"""Run the project's scripts as a user would."""

import json
import os
import subprocess
import sys

from tests.support.compare import ROOT


def run_python(*arguments, interpret=False, check=True):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")])
    )
    environment |= {"TRITON_INTERPRET": "1"} if interpret else {}
    if "PYTEST_XDIST_WORKER" in environment:  # threads that spin while another worker has their core are very slow
        environment["OMP_NUM_THREADS"] = "1"
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def compiled_without_a_gpu(module, *arguments):
    """The JSON that a module prints. Triton either interprets or compiles for the life of a process."""
    return json.loads(run_python("-m", module, *arguments).stdout)
