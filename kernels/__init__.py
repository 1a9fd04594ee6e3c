"""Plans, and the CPU and CUDA back ends that run them. Importing this loads no Numba."""
