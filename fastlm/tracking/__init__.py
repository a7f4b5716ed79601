"""Follow faces through a video."""

from fastlm.tracking.tracker import Tracker

__all__ = ["Tracker"]
