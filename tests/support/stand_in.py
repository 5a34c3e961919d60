"""A driver that lets Triton's real launch path compile for a GPU that is not here. Nothing executes."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

SHARED_BYTES = {80: 166912, 86: 101376, 90: 232448, 120: 101376, "gfx942": 65536}
_TOOLS = Path(triton.__file__).parent / "backends" / "nvidia" / "bin"


class StandIn:
    """Records every kernel launched while it is the active driver."""

    def __init__(self, arch):
        self.arch, self.utils, self.launched = arch, self, []
        triton.runtime.driver.set_active(self)

    def get_current_device(self):
        return self.arch  # also keys Triton's cache of compiled kernels

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("hip", self.arch, 64) if self.arch == "gfx942" else GPUTarget("cuda", self.arch, 32)

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_BYTES[device]}

    def load_binary(self, name, binary, *_):
        return object(), binary, 0, 0, 1024

    def unload_module(self, module):
        pass

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, binary, *_):
            assert x < 2**31 and y == z == 1
            triton.runtime.driver.active.launched.append(Kernel(metadata, binary, x))

        return launch


@dataclass(frozen=True)
class Kernel:
    metadata: object
    binary: bytes
    programs: int

    @property
    def name(self):
        return self.metadata.name

    def _dump(self, flag):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.binary)
            file.flush()
            command = [_TOOLS / "cuobjdump", flag, file.name]
            return subprocess.run(command, env={"PATH": str(_TOOLS)}, capture_output=True, check=True, text=True).stdout

    def _amd_note(self, key):
        """An unsigned integer from the code object's MessagePack note."""
        tail = self.binary[self.binary.index(key) + len(key) :]
        return tail[0] if tail[0] < 0x80 else int.from_bytes(tail[1 : 1 + (1 << tail[0] - 0xCC)])

    def resources(self):
        """Registers for each thread, and bytes spilled."""
        if self.metadata.target.backend == "hip":
            return self._amd_note(b".vgpr_count"), self._amd_note(b".private_segment_fixed_size")
        return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", self._dump("-res-usage")).groups()))

    def instructions(self):
        """NVIDIA only: (address, opcode, operands)."""
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d+ )?([\w.]+)([^;]*);", self._dump("-sass"))
        return [(int(address, 16), opcode, operands) for address, opcode, operands in lines]

    def inner_loop(self):
        """Opcode counts in the shortest loop that evaluates float32 Gaussians; empty if there is none."""
        code = self.instructions()
        jumps = [(re.search(r"0x[0-9a-f]+", rest), end) for end, opcode, rest in code if opcode.startswith("BRA")]
        loops = [[op for at, op, _ in code if int(to[0], 16) <= at <= end] for to, end in jumps if to]
        body = min((loop for loop in loops if "MUFU.EX2" in loop), key=len, default=[])
        return Counter(opcode.split(".")[0] for opcode in body)
