"""The weights that ship with the package."""

import functools
from pathlib import Path

import torch
from safetensors.torch import load_file

from pcnn_triton.normals.network import PyramidNetwork

PATH = Path(__file__).with_name("weights.safetensors")


@functools.cache
def shipped_network(device: torch.device) -> PyramidNetwork:
    # Initial weights must not use up the caller's random numbers. On the meta device they would import sympy.
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        network = PyramidNetwork()
    network.load_state_dict(load_file(PATH), assign=True)
    return network.to(device).eval().requires_grad_(False)
