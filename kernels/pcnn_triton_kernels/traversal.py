"""Device functions: which points a program owns, and a walk over the points within their reach."""

import triton
import triton.language as tl

LEAF = tl.constexpr(16)
FAN_OUT = tl.constexpr(32)
EXP2_UNIT = tl.constexpr(0.8493218002880191)  # sqrt(log2(e)/2): exp(-v²/2) = exp2(-(v·EXP2_UNIT)²)

# Fields of a side, as `arguments.launch` passes it.
ORDER, PTR, COORDS, STRIDE, SPLIT = (tl.constexpr(index) for index in range(5))


@triton.jit
def load_axis(side: tl.tuple, FIELD: tl.constexpr, axis: tl.constexpr, positions: tl.tensor) -> tl.tensor:
    return tl.load(side[FIELD] + axis * tl.cast(side[STRIDE], tl.int64) + positions)


@triton.jit
def _bound(side: tl.tuple, cloud: tl.tensor, first: tl.tensor, last: tl.tensor, IS_TARGETS: tl.constexpr) -> tl.tensor:
    """Where a cloud begins. Only the targets in the chunk count."""
    position = tl.load(side[PTR] + cloud).to(tl.int32)
    if IS_TARGETS:
        position = tl.minimum(tl.maximum(position, first), last)
    return position


@triton.jit
def own_rows(
    program: tl.tensor, rows: tl.tuple, clouds: tl.tensor, first: tl.tensor, last: tl.tensor, SPEC: tl.constexpr
) -> tl.tuple:
    """The program's cloud, its first and last position, and each row's position, tap and liveness.

    Blocks of rows lie on one grid over the whole batch. Cloud b's are numbered from b, so no two clouds share
    a program, and a NaN in one cannot reach another through a dot.
    """
    begin = _bound(rows, 0, first, last, SPEC.rows_are_targets)
    number = program + begin.to(tl.int64) * SPEC.row_taps // SPEC.rows
    cloud = tl.full((), 0, tl.int32)
    above = clouds
    while above - cloud > 1:
        middle = cloud + (above - cloud) // 2
        begin = _bound(rows, middle, first, last, SPEC.rows_are_targets)
        has_begun = begin.to(tl.int64) * SPEC.row_taps // SPEC.rows + middle <= number
        cloud = tl.where(has_begun, middle, cloud)
        above = tl.where(has_begun, above, middle)
    begin = _bound(rows, cloud, first, last, SPEC.rows_are_targets)
    end = _bound(rows, cloud + 1, first, last, SPEC.rows_are_targets)

    first_row = (number - cloud) * SPEC.rows
    first_point = (first_row // SPEC.row_taps).to(tl.int32)
    last_point = ((first_row + SPEC.rows - 1) // SPEC.row_taps).to(tl.int32)
    local = (first_row % SPEC.row_taps).to(tl.int32) + tl.arange(0, SPEC.rows)
    positions = first_point + local // SPEC.row_taps
    live = (positions >= begin) & (positions < end)
    first_point, last_point = tl.maximum(first_point, begin), tl.minimum(last_point, end - 1)
    return cloud, first_point, last_point, tl.where(live, positions, first_point), local % SPEC.row_taps, live


@triton.jit
def make_probe(
    owned: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    filter: tl.tuple,
    sigma_stride: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    reach_squared: tl.tensor,
    SPEC: tl.constexpr,
) -> tl.tuple:
    """What a walk looks for. Also the factors that take lengths and offsets to the exponent's units."""
    cloud, first_point, last_point = owned[0], owned[1], owned[2]
    unit = EXP2_UNIT / tl.load(filter[2])
    scale = unit / tl.load(filter[0] + cloud * sigma_stride)
    points = tl.minimum(first_point + tl.arange(0, SPEC.box_points), last_point)
    extents: tl.tuple = ()
    for axis in tl.static_range(SPEC.dims):
        along = load_axis(rows, COORDS, axis, points)
        least = tl.load(filter[1] + axis + tl.zeros((SPEC.offset_block,), tl.int32))
        most = least
        for begin in range(0, SPEC.offsets, SPEC.offset_block):
            index = tl.minimum(begin + tl.arange(0, SPEC.offset_block), SPEC.offsets - 1)
            offsets = tl.load(filter[1] + index * SPEC.dims + axis)
            least, most = tl.minimum(least, offsets), tl.maximum(most, offsets)
        # How far the taps extend below and above the rows' points.
        if SPEC.rows_are_targets:
            below, above = tl.max(most, 0) * unit, -tl.min(least, 0) * unit
        else:
            below, above = -tl.min(least, 0) * unit, tl.max(most, 0) * unit
        extents = extents + ((tl.min(along, 0), tl.max(along, 0), below, above),)
    begin = _bound(columns, cloud, first, last, not SPEC.rows_are_targets)
    end = _bound(columns, cloud + 1, first, last, not SPEC.rows_are_targets)
    return (extents, scale, reach_squared, begin, end), scale, unit


@triton.jit
def walk(
    state: tl.tuple, context: tl.tuple, probe: tl.tuple, boxes: tl.tuple, VISIT: tl.constexpr, SPEC: tl.constexpr
) -> tl.tuple:
    """`state = VISIT(state, context, positions, live, SPEC)` for all the columns within the probe's reach.

    Dead positions have coordinates, because those are padded to whole leaves, but no values.
    """
    SPAN: tl.constexpr = LEAF * FAN_OUT**SPEC.depth
    group = probe[3] // SPAN
    end = tl.where(probe[4] > probe[3], (probe[4] - 1) // SPAN + 1, group)
    while group < end:
        state = _walk_group(state, context, probe, boxes, group, SPEC.depth - 1, VISIT, SPEC)
        group += 1
    return state


@triton.jit
def _walk_group(
    state: tl.tuple,
    context: tl.tuple,
    probe: tl.tuple,
    boxes: tl.tuple,
    group: tl.tensor,
    LEVEL: tl.constexpr,
    VISIT: tl.constexpr,
    SPEC: tl.constexpr,
) -> tl.tuple:
    near = _near_siblings(probe, boxes, group, LEVEL, SPEC)
    while near != 0:
        child, near = _pop(near)
        if LEVEL > 0:
            state = _walk_group(state, context, probe, boxes, group * FAN_OUT + child, LEVEL - 1, VISIT, SPEC)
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
                live = (lanes < filled) & (positions >= probe[3]) & (positions < probe[4])
                state = VISIT(state, context, positions, live, SPEC)
    return state


@triton.jit
def _pop(bits: tl.tensor) -> tl.tuple:
    """The index of the lowest set bit, negative if there is none, and the other bits."""
    others = bits & (bits.to(tl.int64) - 1).to(tl.int32)  # in int32, the top bit alone would overflow
    exponent = ((bits ^ others).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255
    return exponent - 127, others


@triton.jit
def _near_siblings(
    probe: tl.tuple, boxes: tl.tuple, group: tl.tensor, LEVEL: tl.constexpr, SPEC: tl.constexpr
) -> tl.tensor:
    """One bit for each of the group's boxes, set if it is within reach."""
    extents, scale, reach_squared, begin, end = probe
    SIZE: tl.constexpr = LEAF * FAN_OUT**LEVEL
    lanes = tl.arange(0, FAN_OUT)
    nodes = group * FAN_OUT + lanes
    level_ptr, stride, count = boxes
    for below_level in tl.static_range(LEVEL):  # as `tiling.level_starts`
        level_ptr += (count // (LEAF * FAN_OUT ** (below_level + 1)) + 1) * FAN_OUT
    distance = tl.zeros((FAN_OUT,), scale.dtype)
    for axis in tl.static_range(SPEC.dims):
        low, high, below, above = extents[axis]
        node_low = tl.load(level_ptr + axis * stride + nodes)
        node_high = -tl.load(level_ptr + (SPEC.dims + axis) * stride + nodes)
        gap = tl.maximum(
            (node_low - high).to(scale.dtype) * scale - above, (low - node_high).to(scale.dtype) * scale - below
        )
        gap = tl.maximum(gap, 0)
        distance += gap * gap
    # NaN counts as near: a box that holds one bad point must not hide its others.
    is_far = (distance > reach_squared) | (nodes < begin // SIZE) | (nodes > (end - 1) // SIZE)
    return tl.sum(tl.where(is_far, 0, 1) << lanes, 0)
