"""Quantised layers, and the stages that every method and its judge are made of."""
