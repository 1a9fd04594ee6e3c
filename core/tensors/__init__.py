"""Tensors in each form that they arrive or leave in.

elements   what all forms share: dtypes, shapes, casting and the errors
documents  JSON that holds tensors, as `b64`, as base64 of `npy`, or as `nested` lists
npy, npz   NumPy's files
arrays     the arrays and torch tensors of Python callers; `overlap` says whether two of them share memory
reorder    quick copies into C order
"""
