"""Build Dask graphs from small tasks, and arrays in which only some chunks need any work.

`map_blocks` over a whole slide would give bare glass a task for each chunk. A resource goes in a
task's key, which a scheduler plugin applies, because a Dask DataFrame drops `dask.annotate`.
"""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, List, Task, TaskRef

from ki67dask.geometry import Box

if TYPE_CHECKING:
    from dask.array import Array

Chunks = tuple[tuple[int, ...], ...]  # as Dask has them; the last two axes are y and x
_BLANK = "blank-"


def task_name(function: Callable[..., Any]) -> str:
    """The dashboard shows the part before the hyphen."""
    return f"{getattr(function, 'func', function).__name__.strip('_')}-{uuid4().hex}"


def delay(
    function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], *, resource: str = ""
) -> list[Delayed]:
    """A task for each tuple of arguments, of which any may be `Delayed`, or a list of those.

    Unlike `dask.delayed`, this looks inside no other argument, and makes one layer for all. The
    `resource` that a task's worker must have goes in its key, which no optimisation drops.
    """
    name, layer, earlier = task_name(function), dict[Any, Any](), dict[Any, Any]()

    def referred(argument: Any) -> Any:
        if isinstance(argument, list) and argument and isinstance(argument[0], Delayed):
            return List(*map(referred, argument))
        if isinstance(argument, Delayed):
            earlier[argument.__dask_layers__()] = argument
            return TaskRef(argument.key)
        return argument

    for number, arguments in enumerate(calls):
        key = (name, resource, number) if resource else (name, number)
        layer[key] = Task(key, function, *map(referred, arguments))
    graph = HighLevelGraph.from_collections(name, layer, list(earlier.values()))
    return [Delayed(key, graph, layer=name) for key in layer]


def compressed(value: Any) -> Delayed:
    """A value with large masks in it, at a hundredth of their size in the graph."""
    return delay(_decompress, [(zlib.compress(pickle.dumps(value), 1),)])[0]


def _decompress(content: bytes) -> Any:
    return pickle.loads(zlib.decompress(content))


def chunk_boxes(chunks: Chunks) -> dict[tuple[int, int], Box]:
    """Each chunk's box, by its row and column."""
    rows, columns = (list(pairwise(accumulate(sizes, initial=0))) for sizes in chunks[-2:])
    return {
        (row, column): Box(x0, y0, x1, y1)
        for row, (y0, y1) in enumerate(rows)
        for column, (x0, x1) in enumerate(columns)
    }


def sparse_array(
    name: str, blocks: Mapping[Box, Delayed], chunks: Chunks, *, fill: Any, dtype: Any
) -> Array:
    """An array of these `blocks`. Its other chunks are `fill`, and take no memory."""
    import dask.array

    token, lead = uuid4().hex, [sizes[0] for sizes in chunks[:-2]]
    name, layer = f"{name}-{token}", dict[Any, Any]()
    for index, box in chunk_boxes(chunks).items():
        key: Any = (name, *(0 for _ in lead), *index)
        source = blocks[box].key if box in blocks else (_BLANK + token, *box.shape)
        if box not in blocks:
            value = np.array(fill, dtype)
            layer[source] = Task(source, np.broadcast_to, value, (*lead, *box.shape))
        layer[key] = Alias(key, source)
    graph = HighLevelGraph.from_collections(name, layer, list[Any](blocks.values())[:1])
    return dask.array.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def filled_blocks(array: Array) -> dict[Box, Delayed]:
    """The chunks of a (y, x) array, but for the blank ones of a `sparse_array`."""
    layer, blocks = array.dask.layers[array.name], {}
    for index, box in chunk_boxes(array.chunks).items():
        key: Any = (array.name, *index)
        if isinstance(layer, MaterializedLayer) and isinstance(node := layer[key], Alias):
            key = node.target
        if not key[0].startswith(_BLANK):
            blocks[box] = Delayed(key, array.dask, layer=array.name)
    return blocks
