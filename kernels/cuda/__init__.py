"""Numba CUDA kernels. Importing any module here loads numba-cuda, so look for a GPU first."""
