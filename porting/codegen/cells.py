"""To be deleted once translation asks `gathers_edges`."""

from poolserve.porting.codegen.steps.cells import _MOST_COPIES

MOST_COPIES = _MOST_COPIES
