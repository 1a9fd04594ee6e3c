"""Places where kernels run, each with its own workers and queue.

`base.Device` is what they share, `cpu` and `cuda` are the two kinds, and `workers` has their threads. `discovery` finds
the machine's devices, and picks one for a job.
"""
