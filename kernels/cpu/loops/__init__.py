"""The algorithms. Each walks over windows in its own way, and leaves the arithmetic on cells to its lanes."""
