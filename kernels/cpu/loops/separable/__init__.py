"""Pools any window, one axis at a time, on tiles that stay in the cache.

The depth and the height are swept (see `sweep`). The width is swept too where channels fill the vectors, and pooled
by `doubling` otherwise. `tiling` sizes the tiles, and `tiles` computes them.
"""

from poolserve.kernels.cpu.loops.kernel import Kernel
from poolserve.kernels.cpu.loops.separable import tiles, tiling

SEPARABLE = Kernel("separable", tiles.loop, tiling.cycles, tiling.longest_chain, tiling.set_up)
