"""Augmentation and optimisers."""
