"""The memory that requests hold."""
