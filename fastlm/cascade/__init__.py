"""Cascaded regression: the stages, the loop that runs them, and their training."""
