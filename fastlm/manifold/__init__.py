"""Manifold learning, which knows nothing of images."""

from fastlm.manifold.lssa import LSSA

__all__ = ["LSSA"]
