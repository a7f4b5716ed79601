"""Cascaded regression: the methods "fast", "sdm" and "sparse", and their trainers."""
