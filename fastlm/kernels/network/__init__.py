"""Quantised layers, and the loops that run them on descriptors."""
