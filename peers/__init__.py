"""Comparisons beside other libraries: run `python -m peers.<topic>`."""
