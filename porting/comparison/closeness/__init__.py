"""Decide whether an observed number differs from an expected one by more than rounding can explain.

`differing` decides, with the bounds of `tolerance` and the sizes of `terms`. `exact` keeps 64-bit integers apart.
"""
