"""The sum of one or two channels under one plain tap, which includes the density.

Evaluating every candidate costs less here than selecting each target's neighbours, and needs no product.
"""

from torch import Tensor

from pcnn_triton_kernels.cpu import launch, search
from pcnn_triton_kernels.cpu.functions import compiled
from pcnn_triton_kernels.cpu.launch import Scratch
from pcnn_triton_kernels.cpu.search import CANDIDATE_ROW, LEAF, Problem, Work
from pcnn_triton_kernels.cpu.simd import Pointer, exp2, fma, full, lanes, load, store, total

CHANNELS = 2  # at most
_TARGETS = 512  # for one program


def gather(values: Tensor, problem: Problem, out: Tensor) -> None:
    """`[N,C] → [Q,1,C]`, in the caller's order."""
    programs, near = -(-problem.targets.count // _TARGETS), Scratch(CHANNELS * CANDIDATE_ROW, values.dtype)
    launch.launch(single_sum_kernel, programs, values, values.shape[1], out, problem, search.work_for(problem), near)


@compiled
def single_sum_kernel(
    program: int, values: Pointer, channels: int, out: Pointer, problem: Problem, work: Work, near: Pointer
) -> None:
    targets, step, begin = problem.targets, lanes(values), program * _TARGETS
    search.prepare(problem, work)
    while begin < min((program + 1) * _TARGETS, targets.count):
        end, cloud = search.run_end(targets, begin, LEAF), targets.cloud[begin]
        probe = search.make_probe(problem, work, begin, end)
        position, stop = problem.sources.ptr[cloud], problem.sources.ptr[cloud + 1]
        for target in range(begin, end):
            out[targets.order[target] * channels] = out[(targets.order[target] + 1) * channels - 1] = 0
        while position < stop:
            found, position = search.collect(problem, work, probe, position, stop)
            for channel in range(channels):
                for index in range(found):
                    near[channel * CANDIDATE_ROW + index] = values[work.candidate_rows[index] * channels + channel]
                store(near + (channel * CANDIDATE_ROW + found), full(near, 0.0))
            second = near + (channels - 1) * CANDIDATE_ROW
            for target in range(begin, end):
                sums = second_sums = full(near, 0.0)
                for first in range(0, found, step):
                    at = work.candidates + first
                    x = search.gap_to_candidates(problem, probe.x, target, at) - work.shifts[0]
                    y = search.gap_to_candidates(problem, probe.y, target, at + CANDIDATE_ROW) - work.shifts[1]
                    z = search.gap_to_candidates(problem, probe.z, target, at + 2 * CANDIDATE_ROW) - work.shifts[2]
                    phi = exp2(0.0 - fma(x, x, fma(y, y, z * z)))
                    sums = fma(phi, load(near + first, step), sums)
                    second_sums = fma(phi, load(second + first, step), second_sums)
                own = out + targets.order[target] * channels
                own[0] += total(sums)
                if channels > 1:
                    own[1] += total(second_sums)
        begin = end
