"""Pools small windows in one pass, with nothing stored in between.

The vectors under a *strip* of outputs are combined down the window's rows; then one permute per tap lines the columns
up. The permutes come from a table, so stride, dilation, padding, adaptive windows and a few channels all run the same
loop. `strips` makes that table, `blocking` sizes the blocks, `outer` walks them, and `inner`, `unrolled` or `contest`
computes.
"""

from poolserve.kernels.cpu.loops.kernel import Kernel
from poolserve.kernels.cpu.loops.narrow import blocking, outer

NARROW = Kernel("narrow", outer.loop, blocking.cycles, blocking.longest_chain, blocking.set_up)
CONTEST = NARROW._replace(name="contest", loop=outer.contest_loop)
