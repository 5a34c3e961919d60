"""Device functions: which points a program owns, and a walk over the points within their reach."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from pcnn_triton_kernels.arguments import Arrays, Points

LEAF = tl.constexpr(16)
FAN_OUT = tl.constexpr(32)
EXP2_UNIT = tl.constexpr(0.8493218002880191)  # sqrt(log2(e)/2): exp(-v²/2) = exp2(-(v·EXP2_UNIT)²)


class Owned(NamedTuple):
    """A program's rows."""

    cloud: Any
    first_point: Any
    last_point: Any
    positions: Any  # this and the next two have an entry for each row
    taps: Any
    live: Any


class Probe(NamedTuple):
    """What a walk looks for, among the columns from `begin` to `end`."""

    extents: Any  # by axis: the rows' least and greatest coordinate, and how far their taps extend below and above
    scale: Any  # from lengths to the exponent's units
    unit: Any  # from offsets to the same
    reach_squared: Any
    begin: Any
    end: Any
    arrays: Arrays
    column_count: Any


@triton.jit
def load_row(table_ptr: tl.tensor, stride: tl.tensor, row: tl.constexpr, positions: tl.tensor) -> tl.tensor:
    return tl.load(table_ptr + row * tl.cast(stride, tl.int64) + positions)


@triton.jit
def _begin(side: Points, cloud: tl.tensor, first: tl.tensor, last: tl.tensor, IS_TARGETS: tl.constexpr) -> tl.tensor:
    """Where a cloud begins. Only the targets in the chunk count."""
    position = tl.load(side.cloud_ptr + cloud).to(tl.int32)
    if IS_TARGETS:
        position = tl.minimum(tl.maximum(position, first), last)
    return position


@triton.jit
def own_rows(
    program: tl.tensor, rows: Points, clouds: tl.tensor, first: tl.tensor, last: tl.tensor, SPEC: tl.constexpr
) -> Owned:
    """Blocks of rows lie on one grid over the whole batch, and cloud b's are numbered from b.

    So no two clouds share a program, and a NaN in one cannot reach another through a dot.
    """
    begin = _begin(rows, 0, first, last, SPEC.rows_are_targets)
    number = program + begin.to(tl.int64) * SPEC.row_taps // SPEC.rows
    cloud = tl.full((), 0, tl.int32)
    above = clouds
    while above - cloud > 1:
        middle = cloud + (above - cloud) // 2
        begin = _begin(rows, middle, first, last, SPEC.rows_are_targets)
        has_begun = begin.to(tl.int64) * SPEC.row_taps // SPEC.rows + middle <= number
        cloud = tl.where(has_begun, middle, cloud)
        above = tl.where(has_begun, above, middle)
    begin = _begin(rows, cloud, first, last, SPEC.rows_are_targets)
    end = _begin(rows, cloud + 1, first, last, SPEC.rows_are_targets)

    first_row = (number - cloud) * SPEC.rows
    first_point = (first_row // SPEC.row_taps).to(tl.int32)
    last_point = ((first_row + SPEC.rows - 1) // SPEC.row_taps).to(tl.int32)
    # From a remainder, LLVM would know that these fit in 16 bits and add them in pairs, which ptxas 12.8 can get wrong.
    local = (first_row - first_point.to(tl.int64) * SPEC.row_taps).to(tl.int32) + tl.arange(0, SPEC.rows)
    positions = first_point + local // SPEC.row_taps
    live = (positions >= begin) & (positions < end)
    first_point, last_point = tl.maximum(first_point, begin), tl.minimum(last_point, end - 1)
    return Owned(cloud, first_point, last_point, tl.where(live, positions, first_point), local % SPEC.row_taps, live)


@triton.jit
def make_probe(
    owned: Owned,
    arrays: Arrays,
    sigma_stride: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    column_count: tl.tensor,
    reach_squared: tl.tensor,
    SPEC: tl.constexpr,
) -> Probe:
    unit = EXP2_UNIT / tl.load(arrays.width_ptr)
    scale = unit / tl.load(arrays.sigma_ptr + owned.cloud * sigma_stride)
    points = tl.minimum(owned.first_point + tl.arange(0, SPEC.box_points), owned.last_point)
    extents: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        along = load_row(arrays.rows.coords_ptr, arrays.rows.stride, axis, points)
        least = tl.load(arrays.offsets_ptr + axis + tl.zeros((SPEC.offset_block,), tl.int32))
        most = least
        for begin in range(0, SPEC.offsets, SPEC.offset_block):
            index = tl.minimum(begin + tl.arange(0, SPEC.offset_block), SPEC.offsets - 1)
            offsets = tl.load(arrays.offsets_ptr + index * SPEC.dims + axis)
            least, most = tl.minimum(least, offsets), tl.maximum(most, offsets)
        if SPEC.rows_are_targets:
            below, above = tl.max(most, 0) * unit, -tl.min(least, 0) * unit
        else:
            below, above = -tl.min(least, 0) * unit, tl.max(most, 0) * unit
        extents = extents + ((tl.min(along, 0), tl.max(along, 0), below, above),)
    begin = _begin(arrays.columns, owned.cloud, first, last, not SPEC.rows_are_targets)
    end = _begin(arrays.columns, owned.cloud + 1, first, last, not SPEC.rows_are_targets)
    return Probe(extents, scale, unit, reach_squared, begin, end, arrays, column_count)


@triton.jit
def walk(state: tl.tuple, context: tl.tuple, probe: Probe, VISIT: tl.constexpr, SPEC: tl.constexpr) -> tl.tuple:
    """`state = VISIT(state, context, positions, live, SPEC)` for all the columns within the probe's reach.

    Dead positions have coordinates, because those are padded to whole leaves, but no values.
    """
    SPAN: tl.constexpr = LEAF * FAN_OUT**SPEC.depth
    group = probe.begin // SPAN
    end = tl.where(probe.end > probe.begin, (probe.end - 1) // SPAN + 1, group)
    while group < end:
        state = _walk_group(state, context, probe, group, SPEC.depth - 1, VISIT, SPEC)
        group += 1
    return state


@triton.jit
def _walk_group(
    state: tl.tuple,
    context: tl.tuple,
    probe: Probe,
    group: tl.tensor,
    LEVEL: tl.constexpr,
    VISIT: tl.constexpr,
    SPEC: tl.constexpr,
) -> tl.tuple:
    near = _near_siblings(probe, group, LEVEL, SPEC)
    while near != 0:
        child, near = _pop(near)
        if LEVEL > 0:
            state = _walk_group(state, context, probe, group * FAN_OUT + child, LEVEL - 1, VISIT, SPEC)
        else:
            # A step takes several leaves, which need not be adjacent, or a part of one.
            lanes = tl.arange(0, SPEC.columns)
            leaves = child + tl.zeros_like(lanes)
            filled = LEAF
            for slot in tl.static_range(1, (SPEC.columns + LEAF - 1) // LEAF):
                child, near = _pop(near)
                leaves = tl.where((lanes // LEAF == slot) & (child >= 0), child, leaves)
                filled += tl.where(child >= 0, LEAF, 0)
            for part in range(0, LEAF, SPEC.columns):
                positions = (group * FAN_OUT + leaves) * LEAF + lanes % LEAF + part
                live = (lanes < filled) & (positions >= probe.begin) & (positions < probe.end)
                state = VISIT(state, context, positions, live, SPEC)
    return state


@triton.jit
def _pop(bits: tl.tensor) -> tl.tuple:
    """The index of the lowest set bit, negative if there is none, and the other bits."""
    others = bits & (bits.to(tl.int64) - 1).to(tl.int32)  # in int32, the top bit alone would overflow
    exponent = ((bits ^ others).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255
    return exponent - 127, others


@triton.jit
def _near_siblings(probe: Probe, group: tl.tensor, LEVEL: tl.constexpr, SPEC: tl.constexpr) -> tl.tensor:
    """One bit for each of the group's boxes, set if it is within reach."""
    SIZE: tl.constexpr = LEAF * FAN_OUT**LEVEL
    lanes = tl.arange(0, FAN_OUT)
    nodes = group * FAN_OUT + lanes
    level_ptr, stride, scale = probe.arrays.boxes_ptr, probe.arrays.nodes, probe.scale
    for below_level in tl.static_range(LEVEL):  # as `tiling.level_starts`
        level_ptr += (probe.column_count // (LEAF * FAN_OUT ** (below_level + 1)) + 1) * FAN_OUT
    distance = tl.zeros((FAN_OUT,), scale.dtype)
    for axis in tl.static_range(SPEC.dims):
        low, high, below, above = probe.extents[axis]
        node_low = tl.load(level_ptr + axis * stride + nodes)
        node_high = -tl.load(level_ptr + (SPEC.dims + axis) * stride + nodes)
        gap = tl.maximum(
            (node_low - high).to(scale.dtype) * scale - above, (low - node_high).to(scale.dtype) * scale - below
        )
        gap = tl.maximum(gap, 0)
        distance += gap * gap
    # NaN counts as near: a box that holds one bad point must not hide its others.
    is_far = (distance > probe.reach_squared) | (nodes < probe.begin // SIZE) | (nodes > (probe.end - 1) // SIZE)
    return tl.sum(tl.where(is_far, 0, 1) << lanes, 0)
