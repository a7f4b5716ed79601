"""Rebuilds both sets of the detector's weights."""
