"""Many parts of one file. A bucket is asked for them all at once."""

from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path

from upath import UPath

from ki67dask.storage.locations import Location
from ki67dask.storage.threads import map_in_threads

ByteRange = tuple[int, int]  # an offset and a length
_GAP_BYTES = 2**16  # It is quicker to fetch so much than to make another request.
_MOST_BYTES = 2**23  # of parts that are joined in one request


def sampled_bytes(path: Location, size: int) -> bytes:
    """A few kilobytes from each eighth of a file of this size."""
    ranges = [(size * eighth // 8, 4096) for eighth in range(8)]
    if not isinstance(path, Path):
        found = read_ranges(path, ranges)
        return b"".join(found[one] for one in ranges)
    with path.open("rb") as file:
        return b"".join((file.seek(offset), file.read(length))[1] for offset, length in ranges)


def read_ranges(path: UPath, ranges: Iterable[ByteRange]) -> dict[ByteRange, bytes]:
    """Empty ranges are left out."""
    wanted, spans = sorted(one for one in ranges if one[1]), list[tuple[int, int]]()
    for offset, length in wanted:
        if spans and offset <= min(spans[-1][1] + _GAP_BYTES, spans[-1][0] + _MOST_BYTES):
            spans[-1] = spans[-1][0], max(spans[-1][1], offset + length)
        else:
            spans.append((offset, offset + length))
    contents = map_in_threads(lambda span: path.fs.cat_file(path.path, *span), spans, fewest=2)
    starts, found = [start for start, _ in spans], {}
    for offset, length in wanted:
        span = bisect_right(starts, offset) - 1
        first = offset - starts[span]
        found[offset, length] = contents[span][first : first + length]
    return found
