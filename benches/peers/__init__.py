"""Comparisons beside other libraries: run `python -m benches.peers.<topic>`."""
