"""Compiled loops. Only this package imports Numba, and nothing in it checks its input."""
