"""The descriptors of LAS's extra bytes.

laspy reads only the first record of them, only in UTF-8, and misreads those of 8 to 31 plain bytes. When it writes, it
drops `no_data` and declares false ranges. So it gets the point layout from here, and never sees the records.
"""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from laspy import VLR, LasHeader, PointFormat
from laspy.extradims import get_id_for_extra_dim_type
from laspy.vlrs.known import ExtraBytesStruct, ExtraBytesVlr

from pcnn_triton.io.columns import Columns, unused
from pcnn_triton.io.parsing.decoding import decode

_USER, _HIDDEN_USER, _RECORD = "LASF_Spec", "lasf_spec", 4
_RECORD_START = re.compile(rb"LASF_Spec(?=\0.{6}\x04\0)", re.DOTALL)
_SIZE = 192  # bytes of one descriptor
_LONGEST_TEXT = 32  # bytes
_UNTYPED = 0
_SCALE_BITS = 0b11000  # of the options, which count the bytes of an untyped dimension


class HidingRecords(io.BufferedReader):
    """A LAS file whose extra-bytes records have another owner's name."""

    def __init__(self, path: Path, first_point: int) -> None:
        super().__init__(io.FileIO(path))
        self.first_point = first_point

    def read(self, size: int | None = -1) -> bytes:
        is_header = self.tell() < self.first_point
        data = super().read(size)
        return _RECORD_START.sub(_HIDDEN_USER.encode(), data) if is_header else data


def _is_record(record: VLR) -> bool:
    return record.user_id in (_USER, _HIDDEN_USER) and record.record_id == _RECORD


def take_descriptors(header: LasHeader) -> list[ExtraBytesStruct]:
    """Remove the records from the header, and return one descriptor for each dimension, in UTF-8 and in order."""
    data = b""
    for records in filter(None, (header.vlrs, header.evlrs)):
        data += b"".join(record.record_data_bytes() for record in records if _is_record(record))
        records[:] = [record for record in records if not _is_record(record)]
    parse = ExtraBytesStruct.from_buffer_copy
    found = [parse(data[start : start + _SIZE]) for start in range(0, len(data) - _SIZE + 1, _SIZE)]
    room = header.point_format.num_extra_bytes
    if sum(map(_size, found)) > room:  # some programs repeat the first record's descriptors in their own
        found = list({descriptor.name: descriptor for descriptor in found}.values())
    descriptors = []
    for descriptor in found:
        if _size(descriptor) > room:
            break
        room -= _size(descriptor)
        descriptors += _split(descriptor) if _size(descriptor) else []
    for start in range(0, room, 255):
        descriptors += _split(ExtraBytesStruct(b"ExtraBytes", (_UNTYPED, min(room - start, 255))))

    taken = reserved_names(PointFormat(header.point_format.id))
    for descriptor in descriptors:
        name = _in_utf8(descriptor.name) or "ExtraBytes"
        taken.append(unused(name[:28] if name in taken else name, taken))
        descriptor.name, descriptor.description = taken[-1].encode(), _in_utf8(descriptor.description).encode()
    return descriptors


def reserved_names(point_format: PointFormat) -> list[str]:
    return ["x", "y", "z", *point_format.dimension_names, *point_format.dtype().names]


def _size(descriptor: ExtraBytesStruct) -> int:
    return int(descriptor.options if descriptor.data_type == _UNTYPED else descriptor.dtype().itemsize)


def _split(descriptor: ExtraBytesStruct) -> list[ExtraBytesStruct]:
    """Single bytes in place of a run whose length laspy would take for flags."""
    if descriptor.data_type != _UNTYPED or not descriptor.options & _SCALE_BITS:
        return [descriptor]
    return [ExtraBytesStruct(b"%s_%d" % (descriptor.name[:28], at), (_UNTYPED, 1)) for at in range(descriptor.options)]


def _in_utf8(text: bytes) -> str:
    return decode(text).text.encode()[:_LONGEST_TEXT].decode(errors="ignore")


def describe(name: str, dtype: np.dtype) -> ExtraBytesStruct:
    code = get_id_for_extra_dim_type(dtype.newbyteorder("="))
    descriptor = ExtraBytesStruct(name.encode(), code)
    descriptor.options = 0  # no range is declared
    return descriptor


def apply(point_format: PointFormat, descriptors: Sequence[ExtraBytesStruct]) -> ExtraBytesVlr:
    """Give a point format these extra dimensions and no others, and return the record that describes them."""
    record = ExtraBytesVlr()
    record.extra_bytes_structs = list(descriptors)
    for descriptor in descriptors:
        if descriptor.scale is not None and not all(descriptor.scale):  # a flag set by mistake
            descriptor.scale = None
    point_format.dimensions = list(point_format.standard_dimensions)
    for parameters in record.type_of_extra_dims():
        point_format.add_extra_dimension(parameters)
    return record


def sealed(record: ExtraBytesVlr, stored: Columns) -> VLR:
    """The record as plain bytes, with true values in each range that it declares."""
    for descriptor in record.extra_bytes_structs:
        bits = descriptor.MIN_BIT_MASK | descriptor.MAX_BIT_MASK
        if descriptor.data_type == _UNTYPED or not descriptor.options & bits:
            continue
        array = stored[descriptor.format_name()]
        for index, values in enumerate(array.reshape(len(array), -1).T):
            values = values[~np.isnan(values)]
            values = values if descriptor.no_data is None else values[values != descriptor.no_data[index]]
            if not len(values):
                descriptor.options &= ~bits
                break
            for limits, limit in ((descriptor._min, values.min()), (descriptor._max, values.max())):
                np.frombuffer(limits, f"<{values.dtype.kind}8")[index] = limit
    return VLR(_USER, _RECORD, record.description, record.record_data_bytes())
