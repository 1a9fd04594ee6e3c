"""What a tile of outputs reads and holds, which bounds how small and how large tiles may be.

Neighbouring tiles both read the cells that their windows share. So a tile much smaller than its window repeats work,
while a large one needs much scratch space.
"""

import math
from collections.abc import Callable

from poolserve.kernels.cpu.geometry import Geometry
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.plan import Axis

Tile = tuple[int, ...]  # its outputs along the depth, the height and the width

SCRATCH_BYTES = 64 << 20
SHARES_PER_WINDOW = 4  # threads' shares that may read the same cell


def span(axis: Axis, outputs: int) -> int:
    """Return an upper bound on the cells, padding included, under `outputs` consecutive windows."""
    return outputs * axis.size // axis.out + 2 if axis.adaptive else (outputs - 1) * axis.stride + axis.extent


def real_span(axis: Axis, outputs: int) -> int:
    return min(span(axis, outputs), axis.size)


def cells_read(axis: Axis, outputs: int) -> float:
    """Return about how many input cells all tiles of this axis read together, if each has `outputs` outputs."""
    each_alone = -(-axis.out // outputs) * real_span(axis, outputs)
    return each_alone if axis.adaptive else min(each_alone, axis.size * (1 + axis.extent / (outputs * axis.stride)))


def overlapping(axis: Axis) -> int:
    """Return the outputs that a tile needs for its own cells to outweigh those that it shares with the next."""
    return min(axis.extent // axis.stride, axis.size)


def most_shares(shape: Geometry) -> list[int]:
    """Return how many shares the planes, and each axis, can be cut into before rereading costs more than the job."""
    growth = shape.output_cells / shape.input_cells
    shares = [shape.planes]
    for axis in shape.axes:
        apart = axis.size if axis.adaptive else axis.out * axis.stride / axis.extent
        shares.append(min(int(SHARES_PER_WINDOW * max(apart, min(axis.out / axis.size, growth), 1)), axis.out))
    return shares


def allowed_cells(shape: Geometry, lanes: Lanes) -> int:
    """Return the most scratch cells for one thread: SCRATCH_BYTES, less for small tensors and more for huge ones."""
    tensors = (shape.input_cells + shape.output_cells) * lanes.dtype.itemsize
    return max(min(SCRATCH_BYTES, (4 << 20) + 16 * tensors), tensors // 12) // lanes.cell_bytes - lanes.count


def halves(tile: Tile) -> list[Tile]:
    return [(*tile[:at], -(-size // 2), *tile[at + 1 :]) for at, size in enumerate(tile) if size > 1]


def fitted(tile: Tile, allowed: int, scratch: Callable[[Tile], int], cycles: Callable[[Tile], float]) -> Tile | None:
    """Halve the tile until its scratch space fits, each time on the axis that saves most for the least extra work."""
    while scratch(tile) > allowed:
        if math.prod(tile) == 1:
            return None
        tile = min(halves(tile), key=lambda half: scratch(half) * cycles(half))
    return tile
