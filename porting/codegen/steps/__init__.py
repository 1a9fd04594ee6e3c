"""What each step does, in the operations that every writer has. Nothing here knows a target.

script.py     goes through the steps, and writes those that are a single operation
cells.py      pads, takes and slices
values.py     scales, powers, and the division by pooled ones
indices.py    finds a maximum's indices, and converts them to another numbering
formulas.py   holds the NumPy functions that a port's code defines for its constants
"""
