"""Turns loops into machine code with Numba, and keeps that code on disk."""
