"""Decompressing LAZ. Its tables are checked first, because lazrs ends the process if it cannot allocate for them."""

import struct
from collections.abc import Iterator
from pathlib import Path

import laspy
import lazrs

from pcnn_triton.io.failures import FormatError
from pcnn_triton.io.formats.las import BATCH

_UNCHUNKED = 1  # the oldest compressor, which has no table


def decompress(path: Path, reader: laspy.LasReader) -> Iterator[laspy.ScaleAwarePointRecord]:
    header = reader.header
    damaged = FormatError(f"is truncated or damaged: its header promises {header.point_count:,} points")
    try:
        if (largest := _largest_chunk(path, header)) is None:
            raise damaged
        if largest > BATCH:  # the parallel reader makes room for a whole chunk
            reader.laz_backend = laspy.LazBackend.Lazrs
        yield from reader.chunk_iterator(BATCH)
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        if isinstance(error, lazrs.LazrsError | struct.error) or type(error).__name__ == "PanicException":
            raise damaged from error
        raise


def _largest_chunk(path: Path, header: laspy.LasHeader) -> int | None:
    """In points, or None if the table of chunks does not fit the file."""
    size = path.stat().st_size
    if not (records := header.vlrs.get("LasZipVlr")):
        return None
    description = lazrs.LazVlr(records[0].record_data_bytes())
    if description.item_size() != header.point_format.size:
        return None
    if records[0].record_data_bytes()[0] == _UNCHUNKED:
        return int(header.point_count)
    with open(path, "rb") as stream:

        def number(code: str, at: int) -> int:
            stream.seek(min(at, size))
            return int(struct.unpack(code, stream.read(struct.calcsize(code)))[0])

        table = number("<q", header.offset_to_point_data)
        if table <= header.offset_to_point_data:  # a writer that could not seek puts the table's place last
            table = number("<q", size - 8)
        if table < 0 or number("<I", table + 4) > size // header.point_format.size:
            return None
        stream.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(stream, description)
    counts = [count for count, _ in chunks]
    return max(counts) if sum(counts) >= header.point_count and sum(length for _, length in chunks) <= size else None
