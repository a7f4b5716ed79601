"""Manifold learning, which knows nothing of images."""
