"""Places where kernels run, each with its own workers and queue."""
